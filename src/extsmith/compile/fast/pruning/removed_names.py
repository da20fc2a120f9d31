"""Tells whether a name that a compiler did not know may have been removed by pruning."""

from __future__ import annotations

import re

from extsmith.compile.fast.pruning.declarations import (
    BLOCK_CLOSE,
    CLASS,
    FUNCTION,
    OPERATOR,
    USED,
    VIRTUAL,
    Node,
)
from extsmith.compile.fast.pruning.inline_bodies import RemovableBodies
from extsmith.compile.fast.pruning.libraries import libraries_of
from extsmith.compile.fast.pruning.prune import mark_with_cache, pieces
from extsmith.compile.fast.settings import FastSettings

_FUNCTIONS = (FUNCTION, OPERATOR, VIRTUAL)


def _is_removed(name: str, word: re.Pattern[str], nodes: list[Node], text: str) -> bool:
    """Whether a removed declaration has that name. Its text is searched too, in case it was misread."""
    for node in nodes:
        if node.level < USED and node.kind > BLOCK_CLOSE:
            code = text[node.start : node.end]
            head = code.partition("(")[0] if node.kind in _FUNCTIONS else code
            if name in node.names or word.search(head.partition("{")[0] if node.kind == CLASS else head):
                return True
        if node.members and _is_removed(name, word, node.members, text):
            return True
    return False


def may_be_pruned_away(name: str, text: str, settings: FastSettings, kind: str) -> bool:
    """`text` is the whole preprocessed file, for that kind of pass."""
    word = re.compile(rf"{name}\b(?<!\w{name})")  # in this order, the search is a quick one for a literal
    library_name = libraries_of(settings.torch).name_of
    if not any(
        word.search(text, start, end) and path and library_name(path) for start, end, path in pieces(text)
    ):
        return False
    # Without any function body that an inline object could have, this removes the most.
    return _is_removed(
        name, word, mark_with_cache(text, settings, kind, RemovableBodies(settings.torch)), text
    )

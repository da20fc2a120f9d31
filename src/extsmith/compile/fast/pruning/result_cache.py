"""Reuses the pruned headers of an earlier file, so that only the code after the last library header is read.

The text up to there must be the same. The code after it may differ, if it uses no further name of a declaration
that was removed. It then reaches nothing that the earlier file did not.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from extsmith.compile.fast.eviction import evict, latest_first
from extsmith.compile.fast.preprocessor import Preprocessed
from extsmith.compile.fast.pruning import declarations as kinds
from extsmith.compile.fast.pruning.declarations import USED, Node
from extsmith.compile.fast.pruning.inline_bodies import RemovableBodies
from extsmith.compile.fast.pruning.lexing import KEYWORDS, fingerprint
from extsmith.compile.fast.pruning.libraries import libraries_of
from extsmith.compile.fast.pruning.output import pruned_text
from extsmith.compile.fast.pruning.parse_cache import ParseCache
from extsmith.compile.fast.pruning.prune import mark_needed, mark_with_cache, may_be_refused, pieces
from extsmith.compile.fast.pruning.references import identifiers, in_user_code
from extsmith.compile.fast.pruning.stored import load_value, store_value
from extsmith.compile.fast.settings import INTERACTIVE_VARIABLE, FastCompileError, FastSettings

_MAX_ENTRIES = 64  # about 5 MB each
_MAX_TRIED = 6
_NOT_NAMES = KEYWORDS | {"if", "for", "while", "switch"}  # a declaration can seem to have one as a name
_Use = tuple[str, str]  # where a name is used, and how


class OwnCode(NamedTuple):
    """The user's code after the last library header, as a file of its own."""

    start: int  # in the whole text
    text: str
    nodes: list[Node]


class CachedResult(NamedTuple):
    text: str
    inline_stem: str | None  # of the inline object that has the bodies which the text lacks


def _own_code(preprocessed: Preprocessed, settings: FastSettings) -> OwnCode | None:
    text, library_name = preprocessed.text, libraries_of(settings.torch).name_of
    skipped = preprocessed.prefix.end if preprocessed.prefix else 0
    ends = (end for _, end, path in reversed(list(pieces(text[skipped:]))) if path and library_name(path))
    start = skipped + next(ends, 0)
    own = text[: text.find("\n")] + text[start:]
    with suppress(FastCompileError):
        if start and not may_be_refused(own):
            return OwnCode(start, own, mark_needed(own, lambda _: None, ParseCache(None), None))
    return None


def _effects_of(own: OwnCode) -> tuple[set[_Use], set[object]]:
    """The names that the code uses, and all else in it that can change which declarations are reached."""
    uses: set[_Use] = set()
    others: set[object] = set()
    for node in own.nodes:
        if node.kind in (kinds.BLOCK_OPEN, kinds.DIRECTIVE):
            others.add((node.kind, node.namespace, node.names))
        elif node.kind in (kinds.CLASS, kinds.ENUM, kinds.ALWAYS_KEPT):
            others.add(node.namespace)
        found = in_user_code(own.text[node.start : node.end])
        others.update(found.namespaces)
        uses.update((f"{node.namespace} {found.namespaces}", use) for use in found.uses)
        uses.update(("using", name) for name in found.using_declarations)
        uses.update(("literal", suffix) for suffix in found.suffixes)
    return uses, others


def _removed_names(nodes: list[Node]) -> Iterator[str]:
    for node in nodes:
        if node.level < USED and node.kind > kinds.BLOCK_CLOSE:
            for name in node.names:
                yield from name.replace('""', "").split("::")
        if node.members:
            yield from _removed_names(node.members)


class ResultCache:
    def __init__(self, preprocessed: Preprocessed, settings: FastSettings, *purpose: str) -> None:
        """`purpose` is all that decides, beside the text, which function bodies are left out."""
        self._text, self._folder = preprocessed.text, Path(settings.folder)
        self._source = self._text[self._text.find('"') : self._text.find("\n")]  # each load has another path
        self.own = _own_code(preprocessed, settings)
        if self.own:
            self._uses, others = _effects_of(self.own)
            prefix = preprocessed.prefix
            headers = self._text[prefix.end if prefix else 0 : self.own.start].split(self._source)
            facts = [purpose, prefix and prefix.digest, sorted(map(ascii, others))]
            self._name = f"pruned-{fingerprint(ascii(facts), *headers)}"

    def find(self) -> CachedResult | None:
        is_jit = INTERACTIVE_VARIABLE in os.environ
        for path in latest_first(self._folder, f"{self._name}-*")[:_MAX_TRIED] if self.own else ():
            if stored := load_value(path):
                uses, removed_names, inline_stem, headers = stored
                new_names = {name for _, use in self._uses - uses for name in identifiers(use)} - _NOT_NAMES
                # Unused declarations cost time, and show in debug information, which a build must reproduce.
                is_similar = uses == self._uses or (is_jit and 2 * len(self._uses) >= len(uses))
                if is_similar and new_names.isdisjoint(removed_names.split()):
                    with suppress(OSError):
                        os.utime(path)
                    return CachedResult(self._with_own_code(self._source.join(headers)), inline_stem)
        return None

    def store(self, nodes: list[Node], bodies: RemovableBodies | None, inline_stem: str | None = None) -> str:
        """Returns the pruned text."""
        if not (own := self.own) or (before := self._nodes_before(own, nodes)) is None:
            return pruned_text(self._text, nodes, bodies)
        headers = pruned_text(self._text, before, bodies)
        stored = (self._uses, " ".join(set(_removed_names(before))), inline_stem, headers.split(self._source))
        store_value(self._folder / f"{self._name}-{fingerprint(ascii(sorted(self._uses)))}", stored)
        evict(self._folder, "pruned-*", _MAX_ENTRIES)
        return self._with_own_code(headers)

    def _nodes_before(self, own: OwnCode, nodes: list[Node]) -> list[Node] | None:
        """None if the user's code reads differently by itself, as when a header ends inside a declaration."""
        before = [node for node in nodes if node.end <= own.start]
        after = [(node.start - len(self._text), node.namespace) for node in nodes[len(before) :]]
        alone = [(node.start - len(own.text), node.namespace) for node in own.nodes]
        return before if after == alone else None

    def _with_own_code(self, headers: str) -> str:
        assert self.own
        return headers + pruned_text(self.own.text, self.own.nodes, None).partition("\n")[2]


def pruned_for_device(preprocessed: Preprocessed, settings: FastSettings) -> str:
    """A device pass generates no host code, so torch's inline functions need no bodies."""
    cache, bodies = ResultCache(preprocessed, settings, "device"), RemovableBodies(settings.torch)
    if cached := cache.find():
        return cached.text
    return cache.store(mark_with_cache(preprocessed.text, settings, "device", bodies), bodies)

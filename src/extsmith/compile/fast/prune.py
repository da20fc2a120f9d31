"""Cuts out of a preprocessed file the library declarations that the user's code cannot reach."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from extsmith.compile.fast import declarations as kinds
from extsmith.compile.fast.bodies import RemovableBodies
from extsmith.compile.fast.declarations import Declaration
from extsmith.compile.fast.lexing import blanked
from extsmith.compile.fast.names import Names
from extsmith.compile.fast.nodes import Node
from extsmith.compile.fast.outlines import Outlines
from extsmith.compile.fast.reach import Reach
from extsmith.compile.fast.settings import ShortcutError

_FILE_CHANGE = re.compile(r'\n# \d+ "((?:[^"\\\n]|\\.)*)" ([12])')
_MAX_JOINED_PIECES = 300
_MARKER_IN_A_STRING = re.compile(r'(?s)R"(?<![A-KM-TV-Za-tv-z_"]R")(\w{0,16})\((?:(?!\)\1").)*?\n# \d+ "')
_COLUMN = re.compile(r"(\.|->)\s*column\s*\(")
_COROUTINE = re.compile(r"\bco_(await|yield|return)\b")
_INSTANTIATION = re.compile(r"(?<!extern )\btemplate\s+(?:class|struct)\s[^<;{]*?(\w+)\s*<")


def _pieces(text: str) -> Iterator[tuple[int, int, str]]:
    """Each run of text from one file, and that file's path, which is empty for the source itself."""
    stack = [""]
    start = 0
    for change in _FILE_CHANGE.finditer(text):
        yield start, change.start(), stack[-1]
        start = change.start()
        if change[2] == "1":
            stack.append(change[1])
        elif len(stack) > 1:
            stack.pop()
    yield start, len(text), stack[-1]


def _outlined(
    text: str, library_name: Callable[[str], str | None], outlines: Outlines
) -> Iterator[tuple[int, list[Declaration], str, bool]]:
    """Where each piece starts, its declarations, its file, and whether it is the user's.

    A piece that ends inside a declaration is joined to the next.
    """
    start, joined, is_users = None, 0, False
    for piece_start, end, path in _pieces(text):
        if start is None:
            # The marker holds a path and a line, which would keep equal text from being recognised.
            marker_end = text.find("\n", piece_start + 1, end) if piece_start else 0
            if marker_end < 0:
                continue
            start, joined, is_users = marker_end, 0, False
        is_users |= not (path and library_name(path))
        declarations = outlines.of(("" if start else "\n") + text[start:end], remember=not is_users)
        if declarations is not None:
            yield start - (not start), declarations, path, is_users
            start = None
        elif (joined := joined + 1) > _MAX_JOINED_PIECES:
            break
    if start is not None:
        raise ShortcutError("a declaration was not understood")


def reached(
    text: str,
    library_name: Callable[[str], str | None],
    outlines: Outlines,
    bodies: RemovableBodies | None,
    whole_files: Callable[[str], bool] | None = None,
) -> list[Node]:
    """Every declaration, marked with how much of it is needed.

    `text` is preprocessor output with line markers, decoded as Latin-1.
    With `whole_files`, all that those files declare is needed too, and every member of a class that is.
    """
    names = Names()
    reach = Reach(text, names, outlines, bodies, with_all_members=bool(whole_files))
    nodes: list[Node] = []
    roots: list[Node] = []
    blocks = [("", False)]  # the namespace, and whether it is unnamed
    for base, declarations, path, is_users in _outlined(text, library_name, outlines):
        movable_from = bodies.smallest_in(path) if bodies and declarations and not is_users else None
        is_whole = bool(whole_files and whole_files(path))
        for declaration in declarations:
            space, is_private = blocks[-1]
            node = Node(declaration, base, space, None if is_private else movable_from)
            node.file, node.is_users = path, is_users
            nodes.append(node)
            if node.kind == kinds.OPEN:
                blocks.append((names.open(space, node.names), is_private or "+" in node.names))
            elif node.kind == kinds.CLOSE:
                if len(blocks) == 1:
                    raise ShortcutError("its braces do not match")
                blocks.pop()
            else:
                if (
                    node.kind == kinds.FUNCTION_OR_OBJECT
                ):  # a header can define an object only where it is private
                    node.kind = kinds.ALWAYS if is_private else kinds.FUNCTION
                reach.add(node, is_wanted=is_whole)
                if is_users or node.kind == kinds.ALWAYS:
                    roots.append(node)
    if _MARKER_IN_A_STRING.search(text):
        raise ShortcutError("a raw string holds what looks like a line marker")
    _refuse_the_unsafe(blanked("\n".join(text[node.start : node.end] for node in roots)), names)
    reach.run()
    return nodes


def _refuse_the_unsafe(kept_code: str, names: Names) -> None:
    if "source_location" in kept_code and _COLUMN.search(kept_code):
        raise ShortcutError("preprocessed text has other columns than the source")
    if _COROUTINE.search(kept_code):
        raise ShortcutError("coroutines call members that are never named")
    for name in _INSTANTIATION.findall(kept_code):
        if names.has_class(name):
            raise ShortcutError(f"it instantiates every member of {name}")

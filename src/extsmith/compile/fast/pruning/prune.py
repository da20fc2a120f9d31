"""Splits a preprocessed file into declarations, and marks those that the user's code can reach."""

from __future__ import annotations

import fcntl
import gc
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from extsmith.compile.fast.pruning import declarations as kinds
from extsmith.compile.fast.pruning.declarations import Declaration, Node
from extsmith.compile.fast.pruning.inline_bodies import RemovableBodies
from extsmith.compile.fast.pruning.lexing import blank_non_code
from extsmith.compile.fast.pruning.libraries import libraries_of
from extsmith.compile.fast.pruning.parse_cache import ParseCache
from extsmith.compile.fast.pruning.reachability import Reachability
from extsmith.compile.fast.pruning.symbol_table import SymbolTable
from extsmith.compile.fast.settings import FastCompileError, FastSettings
from extsmith.compile.line_markers import MARKED_PATH

_FILE_CHANGE = re.compile(rf'\n# \d+ "({MARKED_PATH})" ([12])')
_MAX_JOINED_PIECES = 300
_LARGE_SIZE = 3_000_000  # bytes. With torch's headers, a text has over 10 million and its parse cache over 5
_MARKER_IN_A_STRING = re.compile(r'(?s)R"(?<![A-KM-TV-Za-tv-z_"]R")(\w{0,16})\((?:(?!\)\1").)*?\n# \d+ "')
_COLUMN = re.compile(r"(\.|->)\s*column\s*\(")
_CURRENT_LOCATION = re.compile(r"::\s*current\s*\(|__builtin_source_location")
_COROUTINE = re.compile(r"\bco_(await|yield|return)\b")
_INSTANTIATION = re.compile(r"(?<!extern )\btemplate\s+(?:class|struct)\s[^<;{]*?(\w+)\s*<")


def pieces(text: str) -> Iterator[tuple[int, int, str]]:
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


def _parsed_pieces(
    text: str, library_name: Callable[[str], str | None], parse_cache: ParseCache
) -> Iterator[tuple[int, list[Declaration], str, bool]]:
    """Where each piece starts, its declarations, its file, and whether it is the user's.

    A piece that ends inside a declaration is joined to the next.
    """
    start, joined, is_user_code = None, 0, False
    for piece_start, end, path in pieces(text):
        if start is None:
            # The marker holds a path and a line number, which would prevent cache hits on equal text.
            marker_end = text.find("\n", piece_start + 1, end) if piece_start else 0
            if marker_end < 0:
                continue
            start, joined, is_user_code = marker_end, 0, False
        is_user_code |= not (path and library_name(path))
        declarations = parse_cache.declarations(
            ("" if start else "\n") + text[start:end], is_library=not is_user_code
        )
        if declarations is not None:
            yield start - (not start), declarations, path, is_user_code
            start = None
        elif (joined := joined + 1) > _MAX_JOINED_PIECES:
            break
    if start is not None:
        raise FastCompileError("a declaration was not understood")


def mark_needed(
    text: str,
    library_name: Callable[[str], str | None],
    parse_cache: ParseCache,
    bodies: RemovableBodies | None,
    keeps_all_of: Callable[[str], bool] | None = None,
    select: Callable[[Node], bool] | None = None,
) -> list[Node]:
    """Every declaration, marked with how much of it is needed.

    `text` is preprocessor output with line markers, decoded as Latin-1.
    `keeps_all_of` selects headers whose declarations are all needed. With it, kept classes keep all their members.
    `select` is for a text with only device code. It says whether a library's declaration may be kept at all.
    """
    symbols = SymbolTable()
    reachability = Reachability(text, symbols, parse_cache, bodies, with_all_members=bool(keeps_all_of))
    nodes: list[Node] = []
    roots: list[Node] = []
    blocks = [("", False)]  # the namespace, and whether it is unnamed
    for base, declarations, path, is_user_code in _parsed_pieces(text, library_name, parse_cache):
        min_movable_size = (
            bodies.min_movable_size(path) if bodies and declarations and not is_user_code else None
        )
        is_wanted = bool(keeps_all_of and keeps_all_of(path))
        for declaration in declarations:
            namespace, is_unnamed = blocks[-1]
            node = Node(declaration, base, namespace, None if is_unnamed else min_movable_size)
            node.file, node.is_user_code = path, is_user_code
            nodes.append(node)
            if node.kind == kinds.BLOCK_OPEN:
                blocks.append(
                    (symbols.open_namespace(namespace, node.names), is_unnamed or "+" in node.names)
                )
            elif node.kind == kinds.BLOCK_CLOSE:
                if len(blocks) == 1:
                    raise FastCompileError("its braces do not match")
                blocks.pop()
            elif is_user_code or not select or select(node):
                # A header can define an object only in an unnamed namespace.
                if node.kind == kinds.FUNCTION_OR_OBJECT:
                    node.kind = kinds.ALWAYS_KEPT if is_unnamed else kinds.FUNCTION
                reachability.add(node, is_wanted=is_wanted)
                if is_user_code or node.kind == kinds.ALWAYS_KEPT:
                    roots.append(node)
    if _MARKER_IN_A_STRING.search(text):
        raise FastCompileError("a raw string holds what looks like a line marker")
    _refuse_unsafe_code(blank_non_code("\n".join(text[node.start : node.end] for node in roots)), symbols)
    reachability.run(is_device_only=bool(select))
    return nodes


def parse_cache_file(settings: FastSettings, kind: str) -> Path:
    """Each kind of pass has its own, since their texts differ widely."""
    return Path(settings.folder, f"parsed-{kind}")


def has_torchs_headers(file: Path) -> bool:
    return file.exists() and file.stat().st_size > _LARGE_SIZE


def mark_with_cache(
    text: str,
    settings: FastSettings,
    kind: str,
    bodies: RemovableBodies | None,
    keeps_all_of: Callable[[str], bool] | None = None,
    select: Callable[[Node], bool] | None = None,
) -> list[Node]:
    """`mark_needed` with a stored parse cache."""
    gc.disable()  # millions of small objects, and no cycles worth finding
    file = parse_cache_file(settings, kind)
    with ExitStack() as lock:
        # One process parses torch's headers, and those that started with it wait for its result.
        if len(text) > _LARGE_SIZE and not has_torchs_headers(file):
            with suppress(OSError):
                fcntl.flock(lock.enter_context(file.with_suffix(".lock").open("a")), fcntl.LOCK_EX)
            if has_torchs_headers(file):
                lock.close()
        parse_cache = ParseCache(file)
        library_name = libraries_of(settings.torch).name_of
        nodes = mark_needed(text, library_name, parse_cache, bodies, keeps_all_of, select)
        parse_cache.save()
    return nodes


def may_be_refused(text: str) -> bool:
    """Whether other code in the same file could make `mark_needed` refuse this text."""
    patterns = (_COLUMN, _CURRENT_LOCATION, _INSTANTIATION)
    return "source_location" in text or any(pattern.search(text) for pattern in patterns)


def _refuse_unsafe_code(kept_code: str, symbols: SymbolTable) -> None:
    reads_column = "source_location" in kept_code and _COLUMN.search(kept_code)
    if "__builtin_COLUMN" in kept_code or (reads_column and _CURRENT_LOCATION.search(kept_code)):
        raise FastCompileError("it uses source_location's column, which preprocessing changes")
    if _COROUTINE.search(kept_code):
        raise FastCompileError("it has coroutines, which call members without naming them")
    for name in _INSTANTIATION.findall(kept_code):
        if symbols.has_class(name):
            raise FastCompileError(f"it instantiates every member of {name}")

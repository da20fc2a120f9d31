"""How a package's Python code loads its libraries, as far as reading it tells."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

_LOADS = re.compile(rb"load_library|CDLL|LoadLibrary|dlopen")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Habits:
    def __init__(self, read_sources: Callable[[], Iterable[bytes]]) -> None:
        self._read_sources = read_sources

    @cached_property
    def _sources(self) -> list[bytes]:
        return list(self._read_sources())

    @cached_property
    def loads_by_path(self) -> bool:
        return any(map(_LOADS.search, self._sources))

    @cached_property
    def loads_globally(self) -> bool:
        return any(b"RTLD_GLOBAL" in source for source in self._sources)

    def imports(self, module: str) -> bool:
        statement = re.compile(rb"^\s*(from|import)\b.*\b%s\b" % re.escape(module.encode()), re.MULTILINE)
        return any(map(statement.search, self._sources))

    def guards(self, file_name: str) -> bool:
        """Whether the library is named, and only where a failure to load it does not stop the import."""
        stem = re.sub(r"^lib|\d+$", "", file_name.partition(".")[0])
        word = re.compile(rf"(?<![A-Za-z0-9_])(lib)?{re.escape(stem)}\d*(?![A-Za-z_])")
        guarded = []
        named = re.compile(
            rb"""(import .*|from .*|["'][^ "'\n]*)(?<![A-Za-z0-9_])(lib)?%s\d*(?![A-Za-z_])"""
            % re.escape(os.fsencode(stem))
        )
        for source in (each for each in self._sources if os.fsencode(stem) in each and named.search(each)):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    module = ast.parse(source)
                called = {name for name, is_guarded in _names(module, False, set()) if not is_guarded}
                guarded += [
                    is_guarded for name, is_guarded in _names(module, False, called) if word.search(name)
                ]
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                return False
        return bool(guarded) and all(guarded)


def _names(node: ast.AST, guarded: bool, called: set[str]) -> Iterator[tuple[str, bool]]:
    """What is imported, called as "name()" or quoted, and whether that is in a `try` or in a function not `called`."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " not in node.value:
        yield node.value, guarded
    elif isinstance(node, ast.Import | ast.ImportFrom):
        yield from ((f"{getattr(node, 'module', '')}.{each.name}", guarded) for each in node.names)
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        yield f"{node.func.id}()", guarded
    elif isinstance(node, _Function):
        guarded = guarded or f"{node.name}()" not in called
    elif isinstance(node, ast.Try) and node.handlers:
        guarded = guarded or not all(isinstance(handler.body[-1], ast.Raise) for handler in node.handlers)
    for child in ast.iter_child_nodes(node):
        yield from _names(child, guarded, called)

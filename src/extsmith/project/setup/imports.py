"""Handles import statements. Each of the project's own modules is interpreted once."""

from __future__ import annotations

import ast
import posixpath
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from extsmith.model.source_tree import joined
from extsmith.project.setup.disk import TOP
from extsmith.project.setup.external import ExternalModules
from extsmith.project.setup.state import InterpreterState
from extsmith.project.setup.values import UNKNOWN, Scope

_MAX_MODULES = 40
_MAX_SCRIPT_BYTES = 400_000


@lru_cache(maxsize=64)
def parse_script(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source) if len(source) <= _MAX_SCRIPT_BYTES else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


class Imports:
    def __init__(
        self,
        state: InterpreterState,
        external: ExternalModules,
        run: Callable[[ast.Module, Scope], None],
        attribute: Callable[[Any, str], Any],
    ) -> None:
        self._state = state
        self._external = external
        self._run = run
        self._attribute = attribute
        self._modules: dict[str, Scope] = {}

    def run_file(self, path: str, name: str) -> None:
        """Skips a file that this Python cannot parse."""
        source = self._state.scripts[path] = self._state.disk.tree.text(path)
        if module := parse_script(source):
            self._modules[path] = Scope(path, names={"__name__": name, "__file__": f"{TOP}/{path}"})
            self._run(module, self._modules[path])

    def bind(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        if isinstance(node, ast.ImportFrom):
            self._bind_members(node, scope)
            return
        for alias in node.names:
            first = alias.name.partition(".")[0]
            module = self._module(alias.name, 0, scope)
            scope.names[alias.asname or first] = module if alias.asname else self._module(first, 0, scope)

    def _bind_members(self, node: ast.ImportFrom, scope: Scope) -> None:
        module = self._module(node.module or "", node.level, scope)
        for alias in node.names:
            if alias.name == "*":
                scope.names |= self._external.public_names(module)
            elif isinstance(module, Scope) and alias.name not in module.names:
                inner = self._module(f"{node.module or ''}.{alias.name}".lstrip("."), node.level, scope)
                scope.names[alias.asname or alias.name] = inner if isinstance(inner, Scope) else UNKNOWN
            else:
                scope.names[alias.asname or alias.name] = self._external.imported(
                    self._attribute(module, alias.name)
                )

    def _module(self, name: str, level: int, importer: Scope) -> Any:
        tree, parts = self._state.disk.tree, [part for part in name.split(".") if part]
        beside = joined(posixpath.dirname(importer.file), *[".."] * (level - 1))
        for base in [beside] if level else self._external.import_folders(name):
            stem = joined(base, *parts)
            for path in (joined(stem, "__init__.py"), f"{stem}.py"):
                if tree.kind(path) == "file":
                    return self._local_module(path, name)
        return self._external.import_module(name) if not level else UNKNOWN

    def _local_module(self, path: str, name: str) -> Any:
        if path not in self._modules and len(self._modules) < _MAX_MODULES:
            self.run_file(path, name)
        if path not in self._modules:
            self._state.disk.writes_more = True
        return self._modules.get(path, UNKNOWN)

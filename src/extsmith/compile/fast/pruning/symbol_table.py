"""Looks names up in namespaces. Where it cannot tell which namespace is meant, it searches every candidate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from extsmith.compile.fast.pruning import declarations as kinds
from extsmith.compile.fast.pruning.declarations import USED, Node, RequiredType

Scope = frozenset[str]  # the namespaces that a lookup searches
_MAX_ALIASES_FOLLOWED = 3
_STREAM_OPERATORS = ("operator <<", "operator >>")


class SymbolTable:
    def __init__(self) -> None:
        self.declared: dict[str, list[Node]] = {}
        self.namespaces: dict[str, set[str]] = {}  # by their last name or an alias
        self._inline_or_unnamed: set[str] = set()
        self._path_names: set[str] = set()
        self._directives: dict[str, set[str]] = defaultdict(set)
        self._unqualified_scopes: dict[str, Scope] = {}
        self._qualified_scopes: dict[str, Scope] = {}

    def open_namespace(self, namespace: str, names: tuple[str, ...]) -> str:
        """Returns the namespace of a block that opens `names` inside `namespace`."""
        for name in names:
            inner = f"{namespace}::{name.lstrip('+')}"
            if name[0] == "+":
                self._inline_or_unnamed.add(inner)  # it may be opened again without `inline`
            if inner not in self._inline_or_unnamed:
                namespace = inner
                self._path_names.add(name)
            self.namespaces.setdefault(name.lstrip("+") or "+", set()).add(namespace)
        return namespace

    def add_alias(self, alias: str, name: str) -> None:
        self.namespaces.setdefault(alias, set()).update(self.namespaces.get(name, ()))
        self._path_names.add(alias)
        self._qualified_scopes.pop(alias, None)

    def add_directive(self, namespace: str, name: str) -> None:
        self._directives[namespace].add(name)

    def _with_directives(self, namespaces: Iterable[str]) -> Scope:
        found, waiting = set(), list(namespaces)
        while waiting:
            if (namespace := waiting.pop()) not in found:
                found.add(namespace)
                waiting += [
                    used
                    for name in self._directives.get(namespace, ())
                    for used in self.namespaces.get(name, ())
                ]
        return frozenset(found)

    def unqualified_scope(self, namespace: str) -> Scope:
        """Where an unqualified name is looked for."""
        if namespace not in self._unqualified_scopes:
            parts = namespace.split("::")
            self._unqualified_scopes[namespace] = self._with_directives(
                "::".join(parts[: depth + 1]) for depth in range(len(parts))
            )
        return self._unqualified_scopes[namespace]

    def qualified_scope(self, qualifier: str) -> Scope:
        """Where a name is looked for after `qualifier::`."""
        if qualifier not in self._qualified_scopes:
            path = qualifier.split("::")
            namespaces = self.namespaces.get(path[-1], set()) if qualifier else {""}
            ending = "".join(f"::{name}" for name in path if name in self._path_names)
            # If the path has an alias or a using-directive, no namespace matches it, so go by the last name alone.
            exact = (
                [namespace for namespace in namespaces if namespace.endswith(ending)] if len(path) > 1 else []
            )
            self._qualified_scopes[qualifier] = self._with_directives(exact or namespaces)
        return self._qualified_scopes[qualifier]

    def find(self, name: str, scope: Scope) -> list[Node]:
        return [node for node in self.declared.get(name, ()) if node.namespace in scope]

    def has_class(self, name: str) -> bool:
        return any(node.kind == kinds.CLASS for node in self.declared.get(name, ()))

    def _types(self, required: RequiredType, scope: Scope, depth: int = 0) -> list[Node]:
        """The declarations of the class or enumeration that is required. Empty if the name may mean anything else."""
        found = []
        for node in self.find(required[1], self.qualified_scope(required[0]) if required[0] else scope):
            if (
                node.kind in (kinds.USING, kinds.ALIAS)
                and node.required_types
                and depth < _MAX_ALIASES_FOLLOWED
            ):
                aliased = self._types(
                    node.required_types[0], self.unqualified_scope(node.namespace), depth + 1
                )
                if not aliased:
                    return []
                found += aliased
            elif node.kind in (kinds.CLASS, kinds.ENUM) or (
                node.kind == kinds.FORWARD and not node.required_types
            ):
                found.append(node)
            elif node.kind not in (kinds.FUNCTION, kinds.FORWARD, kinds.INSTANTIATION):
                return []
        return found

    def condition_for(self, node: Node, *, by_parameters: bool = False) -> Callable[[], bool]:
        """A test of whether the declaration can be chosen, given what is kept so far.

        A specialisation needs all of its types. With `by_parameters`, an overload needs the type of one operand.
        """
        scope = self.unqualified_scope(node.namespace)
        resolved = [
            (required[2], self._types(required, scope))
            for required in node.required_types
            if required[2] or by_parameters
        ]
        needed = [types for exact, types in resolved if exact and types]
        operands = [types for exact, types in resolved if not exact and types]
        # Another operand may come from a conversion, but a stream or a string alone does not make a match.
        not_std = [
            found for types in operands if not types[0].namespace.startswith("::std") for found in types
        ]
        needed += [not_std] if not_std and node.name not in _STREAM_OPERATORS else operands
        return lambda: all(any(found.level == USED for found in types) for types in needed)

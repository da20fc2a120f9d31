"""Looks names up in namespaces. Where it cannot tell which namespace is meant, it searches all that may be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from extsmith.compile.fast import declarations as kinds
from extsmith.compile.fast.declarations import Gate
from extsmith.compile.fast.nodes import USED, Node

Scope = frozenset[str]
_MAX_ALIASES_FOLLOWED = 3
_STREAMING = ("operator <<", "operator >>")


class Names:
    def __init__(self) -> None:
        self.declared: dict[str, list[Node]] = {}
        self.spaces: dict[str, set[str]] = {}  # by their last name or an alias
        self._transparent: set[str] = set()
        self._outer_names: set[str] = set()
        self._directives: dict[str, set[str]] = defaultdict(set)
        self._scopes: dict[str, Scope] = {}
        self._insides: dict[str, Scope] = {}

    def open(self, space: str, names: tuple[str, ...]) -> str:
        """The namespace that a block inside `space` is."""
        for name in names:
            inner = f"{space}::{name.lstrip('+')}"
            if name[0] == "+":
                self._transparent.add(inner)  # it may be opened again without `inline`
            if inner not in self._transparent:
                space = inner
                self._outer_names.add(name)
            self.spaces.setdefault(name.lstrip("+") or "+", set()).add(space)
        return space

    def add_alias(self, alias: str, name: str) -> None:
        self.spaces.setdefault(alias, set()).update(self.spaces.get(name, ()))
        self._outer_names.add(alias)
        self._insides.pop(alias, None)

    def add_directive(self, space: str, name: str) -> None:
        self._directives[space].add(name)

    def _with_directives(self, spaces: Iterable[str]) -> Scope:
        found, waiting = set(), list(spaces)
        while waiting:
            if (space := waiting.pop()) not in found:
                found.add(space)
                waiting += [
                    each for name in self._directives.get(space, ()) for each in self.spaces.get(name, ())
                ]
        return frozenset(found)

    def around(self, space: str) -> Scope:
        """Where an unqualified name is looked for."""
        if space not in self._scopes:
            parts = space.split("::")
            self._scopes[space] = self._with_directives("::".join(parts[: n + 1]) for n in range(len(parts)))
        return self._scopes[space]

    def inside(self, qualifier: str) -> Scope:
        """Where a name is looked for after `qualifier::`."""
        if qualifier not in self._insides:
            path = qualifier.split("::")
            spaces = self.spaces.get(path[-1], set()) if qualifier else {""}
            ending = "".join(f"::{name}" for name in path if name in self._outer_names)
            # With an alias or a using-directive in the path, none ends in it, and the last name must do.
            exact = [space for space in spaces if space.endswith(ending)] if len(path) > 1 else []
            self._insides[qualifier] = self._with_directives(exact or spaces)
        return self._insides[qualifier]

    def find(self, name: str, scope: Scope) -> list[Node]:
        return [node for node in self.declared.get(name, ()) if node.space in scope]

    def has_class(self, name: str) -> bool:
        return any(node.kind == kinds.CLASS for node in self.declared.get(name, ()))

    def _types(self, gate: Gate, scope: Scope, depth: int = 0) -> list[Node]:
        """The declarations of the class or enumeration that a gate names. Empty if it may name anything else."""
        found = []
        for node in self.find(gate[1], self.inside(gate[0]) if gate[0] else scope):
            if node.kind in (kinds.USING, kinds.ALIAS) and node.gates and depth < _MAX_ALIASES_FOLLOWED:
                behind = self._types(node.gates[0], self.around(node.space), depth + 1)
                if not behind:
                    return []
                found += behind
            elif node.kind in (kinds.CLASS, kinds.ENUM) or (node.kind == kinds.FORWARD and not node.gates):
                found.append(node)
            elif node.kind not in (kinds.FUNCTION, kinds.FORWARD, kinds.INSTANTIATION):
                return []
        return found

    def gate(self, node: Node, *, by_parameters: bool = False) -> Callable[[], bool]:
        """A specialisation matters once all its types are kept, and an overload once an operand can exist."""
        scope = self.around(node.space)
        gates = [(gate[2], self._types(gate, scope)) for gate in node.gates if gate[2] or by_parameters]
        needed = [types for exact, types in gates if exact and types]
        operands = [types for exact, types in gates if not exact and types]
        # Another operand may come from a conversion, but a stream or a string alone does not make a match.
        own = [each for types in operands if not types[0].space.startswith("::std") for each in types]
        needed += [own] if own and node.name not in _STREAMING else operands
        return lambda: all(any(each.level == USED for each in types) for types in needed)

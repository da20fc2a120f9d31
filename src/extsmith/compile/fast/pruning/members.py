"""Decides which members of the kept classes are needed. It goes by name, since the types of expressions are not known."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable

from extsmith.compile.fast.pruning import declarations as kinds
from extsmith.compile.fast.pruning.declarations import DECLARED, USED, EnclosingClass, Node
from extsmith.compile.fast.pruning.lexing import blank_non_code

_HAS_CODE = re.compile(r"\{|=(?!\s*0\s*;)")  # a body or a default argument
_NOT_A_METHOD = re.compile(r"\b(static|template|auto)\b")
_MAY_TAKE_NOTHING = re.compile(r"\(\s*(void\s*)?\)|\.\.\.")
_TEMPLATE_ARGUMENT = re.compile(r"[<,]\s*(?:(&)|(?:\w+::)*(\w+)(?=\s*[,>]))")


class Members:
    def __init__(self, text: str, keep: Callable[[Node, int], None], *, are_all_used: bool) -> None:
        self.virtual_names: set[str] = set()
        self._text, self._keep, self._are_all_used = text, keep, are_all_used
        self._waiting: dict[str, list[Node]] = defaultdict(list)
        self._used: set[str] = set()
        self._used_within: set[tuple[str, str]] = set()  # (class, member), by that class's own code
        self._used_without_arguments: set[str] = set()
        self._need_arguments: dict[tuple[str, str], bool] = {}  # (class, member), for all its overloads

    def is_method(self, member: Node) -> bool:
        """A member function that is neither static nor a template. Its name alone can only begin a call."""
        return member.kind == kinds.FUNCTION and not _NOT_A_METHOD.search(
            self._text, member.start, member.end
        )

    def add(self, member: Node, owner: str, functions: set[str]) -> None:
        if member.kind == kinds.PRAGMA_OR_LABEL:
            member.level = USED
        elif member.kind == kinds.FRIEND:
            self._keep(member, DECLARED)
        elif (
            member.name in ("", owner)
            or member.is_qualified
            or any(self._is_used(owner, name) for name in member.names)
            or (member.kind == kinds.ALIAS and self._instantiates_a_member(member, functions))
        ):
            self._keep(member, USED)
        else:
            for name in member.names:
                self._waiting[name].append(member)
                if name in self._used_without_arguments:
                    self._keep_unless_it_needs_arguments(member, name)
        if member.kind == kinds.VIRTUAL or member.name in self.virtual_names:
            self._declare_virtual(member.name)

    def use(self, name: str) -> None:
        """Keeps the members of this name in every class."""
        if name not in self._used:
            self._used.add(name)
            for member in self._waiting.pop(name, ()):
                self._keep(member, USED)

    def use_without_arguments(self, name: str) -> None:
        """`device.index()` and a variable named `index` do not need `Tensor::index`, which reaches much of torch."""
        if name not in self._used_without_arguments:
            self._used_without_arguments.add(name)
            for member in self._waiting.get(name, ()):
                self._keep_unless_it_needs_arguments(member, name)

    def use_in(self, owner: EnclosingClass, name: str) -> None:
        """Follows an unqualified name in a member's code."""
        if name not in owner.members:
            if owner.has_outer_scope:
                self.use(name)
        elif not self._is_used(owner.name, name):
            self._used_within.add((owner.name, name))
            for member in self._waiting.get(name, ()):
                if member.owner and member.owner.name == owner.name:
                    self._keep(member, USED)

    def needs_definition(self, owner: str, name: str) -> bool:
        return self._is_used(owner, name) or (
            name in self._used_without_arguments and not self._need_arguments.get((owner, name))
        )

    def _is_used(self, owner: str, name: str) -> bool:
        return self._are_all_used or name in self._used or (owner, name) in self._used_within

    def _instantiates_a_member(self, alias: Node, functions: set[str]) -> bool:
        """`using unused = Force<&add>;` instantiates `add` even if it is unused, as in self-registration."""
        arguments = _TEMPLATE_ARGUMENT.findall(self._text, alias.start, alias.end)
        return any(address or name in functions for address, name in arguments)

    def _declare_virtual(self, name: str) -> None:
        """Keeps every member of this name: the vtable must keep its layout, and an override need not be marked."""
        self.virtual_names.add(name)
        for member in self._waiting.get(name, ()):
            if not member.level:
                is_function = member.kind in (kinds.VIRTUAL, kinds.FUNCTION)
                is_bare = is_function and not _HAS_CODE.search(self._text, member.start, member.end)
                self._keep(member, DECLARED if is_bare else USED)

    def _keep_unless_it_needs_arguments(self, member: Node, name: str) -> None:
        """An overload that cannot be chosen stays declared, since it may hide a base's."""
        assert member.owner
        code = blank_non_code(self._text[member.start : member.end])
        needs = self.is_method(member) and not _HAS_CODE.search(code) and not _MAY_TAKE_NOTHING.search(code)
        key = (member.owner.name, name)
        self._need_arguments[key] = needs and self._need_arguments.get(key, True)
        self._keep(member, DECLARED if needs else USED)

"""Works out which declarations the user's code can reach.

It goes by name and errs toward keeping: a name that is reached keeps every overload and redeclaration that
lookup could find, so whatever the compiler then resolves, it resolves as it would have.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from extsmith.compile.fast import declarations as kinds
from extsmith.compile.fast import references
from extsmith.compile.fast.bodies import RemovableBodies
from extsmith.compile.fast.implicit import implicit_references
from extsmith.compile.fast.lexing import KEYWORDS, blanked
from extsmith.compile.fast.names import Names, Scope
from extsmith.compile.fast.nodes import ANY_CLASS, DECLARED, USED, Node, Owner
from extsmith.compile.fast.outlines import Outlines

_SURE_NAMESPACES = ("std", "c10", "at", "torch", "cuda")
_HAS_CODE = re.compile(r"\{|=(?!\s*0\s*;)")  # a body or a default argument
_TEMPLATE_ARGUMENT = re.compile(r"[<,]\s*(?:(&)|(?:\w+::)*(\w+)(?=\s*[,>]))")


class Reach:
    """`add` each declaration at namespace level, then `run`. The result is in the nodes."""

    def __init__(
        self,
        text: str,
        names: Names,
        outlines: Outlines,
        bodies: RemovableBodies | None,
        *,
        with_all_members: bool,
    ) -> None:
        self._text = text
        self._with_all_members = with_all_members
        self._names = names
        self._outlines = outlines
        self._bodies = bodies
        self._roots: list[Node] = []
        self._unnamed: list[Node] = []
        self._work: list[tuple[Node, int]] = []
        self._gated: list[tuple[Node, Callable[[], bool]]] = []
        self._operators: dict[str, list[Node]] = defaultdict(list)
        self._inhabited: set[str] = set()  # namespaces with a type that is kept
        self._owners: dict[str, list[Owner]] = defaultdict(list)
        self._waiting_members: dict[str, list[Node]] = defaultdict(list)
        self._used_members: set[str] = set()
        self._used_within: set[tuple[str, str]] = set()  # (class, member), by that class's own code
        self._virtual_names: set[str] = set()
        self._followed: dict[object, set[str]] = defaultdict(set)
        self._looked_up: set[tuple[str, Scope]] = set()
        self._called: set[tuple[str, bool]] = set()

    def add(self, node: Node, *, is_wanted: bool) -> None:
        kind = node.kind
        if kind in (kinds.DIRECTIVE, kinds.FIXED):
            node.level = USED
            if node.name:
                self._names.add_alias(*node.names)
            elif node.names:
                self._names.add_directive(node.space, node.names[1])
        elif node.is_users or kind == kinds.ALWAYS:
            self._roots.append(node)
            if kind in (kinds.CLASS, kinds.ENUM, kinds.ALWAYS):
                self._inhabited.add(node.space)
        elif kind in (kinds.OPERATOR, kinds.USING_OPERATOR) or "::" in node.name:
            self._unnamed.append(node)
        else:
            for name in node.names:
                self._names.declared.setdefault(name, []).append(node)
            if is_wanted and kind != kinds.UNNEEDED:
                self._keep(node)

    def run(self) -> None:
        for node in self._unnamed:
            self._place(node)
        self._follow_all(implicit_references(self._names), self._names.around(""), None, by_user=False)
        for node in self._roots:
            node.level, node.owner = USED, ANY_CLASS
            self._refer(node, node.end, by_user=node.is_users)
        while self._work or self._open_gates():
            self._visit(*self._work.pop())

    def _open_gates(self) -> bool:
        waiting, self._gated = self._gated, []
        for node, is_needed in waiting:
            if node.level < USED:
                self._keep_when(node, is_needed)
        return bool(self._work)

    def _keep(self, node: Node, level: int = USED) -> None:
        if node.level < level:
            node.level = level
            self._work.append((node, level))

    def _keep_when(self, node: Node, is_needed: Callable[[], bool]) -> None:
        if is_needed():
            self._keep(node)
        else:
            self._gated.append((node, is_needed))

    def _place(self, node: Node) -> None:
        """An operator, or something defined under a qualified name."""
        names = self._names
        if node.kind == kinds.USING_OPERATOR:  # it is an error unless one of them is still declared
            spaces = names.inside(node.gates[0][0])
            namesakes = [*self._operators[node.name], *names.declared.get(node.name, ())]
            self._gated.append(
                (node, partial(_any_kept, [each for each in namesakes if each.space in spaces], node))
            )
            self._operators[node.name].append(node)
            return
        *qualifiers, node.name = node.name.split("::")
        while qualifiers and qualifiers[0] in names.spaces and not names.has_class(qualifiers[0]):
            candidates = names.spaces[qualifiers.pop(0)]
            node.space = min(
                candidates, key=lambda space: (not space.startswith(node.space), len(space), space)
            )
        if qualifiers:
            classes = names.find(qualifiers[0], names.around(node.space))
            self._gated.append(
                (node, partial(self._is_member_needed, node, qualifiers, classes, names.gate(node)))
            )
        elif node.kind == kinds.OPERATOR:
            self._operators[node.name].append(node)
            self._gated.append((node, names.gate(node, by_parameters=True)))
        else:
            names.declared.setdefault(node.name, []).append(node)

    def _is_member_needed(
        self, node: Node, path: list[str], classes: list[Node], is_open: Callable[[], bool]
    ) -> bool:
        """For a member that is defined outside its class."""
        is_called = (
            node.kind == kinds.OPERATOR
            or node.name in self._virtual_names
            or self._is_used(path[-1], node.name)
        )
        if not is_called or not all(self._is_used(*pair) for pair in pairwise(path)) or not is_open():
            return False
        views = self._owners.get(path[-1], [])
        node.owner = views[0] if len(views) == 1 else ANY_CLASS  # specialisations differ in their members
        return not classes or any(each.level == USED and each.kind != kinds.FORWARD for each in classes)

    def _visit(self, node: Node, level: int) -> None:
        if level == DECLARED:
            self._mention(node)
            return
        if node.kind in (kinds.CLASS, kinds.ENUM, kinds.FORWARD):
            self._inhabited.add(node.space)
        if (
            node.kind == kinds.FUNCTION
            and not node.owner
            and not self._text.startswith("template", node.start)
        ):
            self._look_up(f"friend {node.name}", frozenset([node.space]))  # a class may hold its definition
        if node.kind == kinds.USING and not node.owner and node.gates:
            self._keep_one_behind(node)
        if node.kind == kinds.CLASS and node.body:
            self._visit_class(node, *node.body)
        elif node.body and self._leaves_out(node):
            if not node.is_qualified:
                self._refer(node, node.body[0])
        else:
            self._refer(node, node.end)

    def _leaves_out(self, node: Node) -> bool:
        if node.is_qualified and node.name in self._virtual_names:
            return False  # without its inline definition, the class's table would belong to another file
        return bool(self._bodies and self._bodies.leaves_out(node, self._text, self._names))

    def _keep_one_behind(self, using: Node) -> None:
        """The overload that it was kept for may be in another namespace than the one that it means."""
        qualifier, name, _ = using.gates[0]
        for space in self._names.spaces.get(qualifier.rpartition("::")[2], ()):
            found = self._names.find(name, frozenset([space]))
            earlier = [node for node in found if node.start < using.start and node.kind == kinds.FUNCTION]
            if earlier and not any(node.level for node in earlier):
                self._keep(earlier[0])

    def _visit_class(self, node: Node, opening: int, end: int) -> None:
        declarations = self._outlines.of_class(self._text[opening + 1 : end - 1])
        if declarations is None:
            node.owner = ANY_CLASS
            self._refer(node, node.end)
            return
        self._refer(node, opening)
        head = blanked(self._text[node.start : opening])
        movable_from = None if re.search(r"\btemplate\b", head) else node.movable_from
        node.members = [
            Node(declaration, opening + 1, node.space, movable_from) for declaration in declarations
        ]
        owner = Owner(
            node.name,
            frozenset(
                name for member in node.members if member.kind != kinds.FRIEND for name in member.names
            ),
            frozenset(references.template_parameters(head)).union(node.owner.hidden if node.owner else ()),
            looks_further=bool(node.owner) or ":" in head.replace("::", ""),
        )
        self._owners[node.name].append(owner)
        functions = {member.name for member in node.members if member.kind == kinds.FUNCTION}
        for member in node.members:
            member.owner = owner
            self._add_member(member, owner.name, functions)

    def _instantiates_a_member(self, alias: Node, functions: set[str]) -> bool:
        """`using unused = Force<&enrol>;` needs no user to take effect, which self-registration relies on."""
        arguments = _TEMPLATE_ARGUMENT.findall(self._text, alias.start, alias.end)
        return any(address or name in functions for address, name in arguments)

    def _add_member(self, member: Node, owner: str, functions: set[str]) -> None:
        if member.kind == kinds.FIXED:
            member.level = USED
        elif member.kind == kinds.FRIEND:
            self._keep(member, DECLARED)
        elif (
            member.name in ("", owner)
            or member.is_qualified
            or any(self._is_used(owner, n) for n in member.names)
            or (member.kind == kinds.ALIAS and self._instantiates_a_member(member, functions))
        ):
            self._keep(member)
        else:
            for name in member.names:
                self._waiting_members[name].append(member)
        if member.kind == kinds.VIRTUAL or member.name in self._virtual_names:
            self._declare_virtual(member.name)

    def _declare_virtual(self, name: str) -> None:
        """The table of virtual functions keeps its shape, and overriders need not say that they are."""
        self._virtual_names.add(name)
        for member in self._waiting_members.get(name, ()):
            if not member.level:
                is_function = member.kind in (kinds.VIRTUAL, kinds.FUNCTION)
                is_bare = is_function and not _HAS_CODE.search(self._text, member.start, member.end)
                self._keep(member, DECLARED if is_bare else USED)

    def _is_used(self, owner: str, name: str) -> bool:
        return self._with_all_members or name in self._used_members or (owner, name) in self._used_within

    def _use_member(self, name: str) -> None:
        """Of any class, since types are not worked out."""
        if name not in self._used_members:
            self._used_members.add(name)
            for member in self._waiting_members.pop(name, ()):
                self._keep(member)

    def _use_in(self, owner: Owner, name: str) -> None:
        """An unqualified name in a member's code."""
        if name not in owner.members:
            if owner.looks_further:
                self._use_member(name)
        elif not self._is_used(owner.name, name):
            self._used_within.add((owner.name, name))
            for member in self._waiting_members.get(name, ()):
                if member.owner and member.owner.name == owner.name:
                    self._keep(member)

    def _mention(self, node: Node) -> None:
        """The types in the declaration of a friend, or of a function that nothing calls, need only be declared."""
        found = self._outlines.references(self._text[node.start : node.end], node.kind, node.name).chains
        scope = self._names.around(node.space)
        chains = found - node.owner.hidden if node.owner else found
        self._follow_all(
            {chain for chain in chains if not self._declare(chain, scope, node)},
            scope,
            node.owner,
            by_user=False,
        )

    def _declare(self, chain: str, scope: Scope, by: Node) -> bool:
        """Keeps only the forward declarations of a class, if that will do."""
        names, (*qualifiers, name) = self._names, chain.split("::")
        if not all(qualifier in names.spaces for qualifier in qualifiers):
            return False
        found = names.find(name, names.inside(qualifiers[-1]) if qualifiers else scope)
        early = [node for node in found if node.start < by.start and node.kind != kinds.CLASS]
        if not early or any(node.kind not in (kinds.FORWARD, kinds.ALIAS, kinds.USING) for node in early):
            return False
        for node in early:
            self._keep(node, DECLARED)
        if by.owner and not qualifiers:
            self._use_in(by.owner, name)
        return True

    def _refer(self, node: Node, end: int, *, by_user: bool = False) -> None:
        text, scope, owner = self._text[node.start : end], self._names.around(node.space), node.owner
        found = (
            references.in_users_code(text)
            if by_user
            else self._outlines.references(text, node.kind, node.name)
        )
        for alias, name in found.namespaces:
            if alias:
                self._names.add_alias(alias, name)
                self._followed.clear()
            else:
                scope |= self._names.inside(name)
        for suffix in found.suffixes:
            for operator in self._names.declared.get(f'""{suffix}', ()):
                self._keep(operator)
        for name in found.brought_in:
            self._call(name, by_user)
        if owner:
            for name in found.local & owner.members:
                self._use_in(owner, name)
        self._follow_all(
            found.chains - owner.hidden if owner else found.chains, scope, owner, by_user=by_user
        )

    def _follow_all(self, chains: set[str], scope: Scope, owner: Owner | None, *, by_user: bool) -> None:
        followed = self._followed[scope, owner, by_user]
        for chain in chains - followed:
            if parts := references.words(chain):
                self._follow_first(chain, parts, scope, owner, by_user)
                may_be_class = by_user or (chain[0] in ".-:" and parts[0] not in _SURE_NAMESPACES)
                for qualifier, name in pairwise(parts):
                    may_be_class = self._follow_qualified(qualifier, name, may_be_class)
        followed |= chains

    def _follow_first(
        self, chain: str, parts: list[str], scope: Scope, owner: Owner | None, by_user: bool
    ) -> None:
        lead, first, is_alone = chain[0], parts[0], len(parts) == 1
        if lead in ".-:":
            self._use_member(first)
            # After an arrow it may be a return type, and with more to it, a class.
            is_plain = (
                is_alone and "~" not in chain and chain[-1] != "<" and (lead == "." or chain[-1] == "(")
            )
            if lead == ":" or not is_plain:
                self._look_up(first, self._names.inside("") if lead == ":" else scope)
            return
        if owner:
            self._use_in(owner, first)
            if is_alone and chain[-1] == "(" and first in owner.members and first != owner.name:
                return  # a member hides everything further out
        if chain == first and not by_user and self._is_overloaded(first, scope):
            return  # a variable of that name, since an overloaded function has no value by itself
        self._look_up(first, scope)
        if is_alone and chain[-1] in "(<":
            self._call(first, by_user)

    def _follow_qualified(self, qualifier: str, name: str, may_be_class: bool) -> bool:
        """Whether the qualifier may be a class. What follows one may be too, even if a namespace has its name."""
        is_namespace = qualifier in self._names.spaces
        if is_namespace or qualifier in KEYWORDS:  # `return ::name`
            self._look_up(name, self._names.inside(qualifier if is_namespace else ""))
        if may_be_class := may_be_class or not is_namespace or qualifier in self._names.declared:
            self._use_member(name)
        return may_be_class

    def _is_overloaded(self, name: str, scope: Scope) -> bool:
        found = self._names.find(name, scope) if len(self._names.declared.get(name, ())) > 2 else []
        return (
            len(found) > 2
            and "::std" not in scope
            and all(node.kind == kinds.FUNCTION and node.space for node in found)
        )

    def _look_up(self, name: str, scope: Scope) -> None:
        if name in self._names.declared and (name, scope) not in self._looked_up:
            self._looked_up.add((name, scope))
            found = self._names.find(name, scope)
            for node in found:
                self._want(node)
            # A template that names a function needs it declared, even if no overload can ever match.
            if found and found[0].kind == kinds.FUNCTION and not any(node.level for node in found):
                self._keep(found[0])

    def _want(self, node: Node) -> None:
        if node.level == USED:
            return
        if node.kind == kinds.USING:  # it is an error unless one of the overloads is still declared
            qualifier, name, _ = node.gates[0]
            self._look_up(name, self._names.inside(qualifier))
            self._keep_when(
                node, partial(_any_kept, self._names.find(name, self._names.inside(qualifier)), node)
            )
        elif node.kind != kinds.ALIAS and any(exact for _, _, exact in node.gates):
            self._keep_when(node, self._names.gate(node))
        else:
            self._keep(node)

    def _call(self, name: str, by_user: bool) -> None:
        """Argument-dependent lookup finds functions in the namespaces of the arguments' types."""
        if self._bodies and not by_user:
            self._bodies.called.add(name)
        if name not in self._names.declared or (name, by_user) in self._called:
            return
        self._called.add((name, by_user))
        for node in self._names.declared[name]:
            if node.kind == kinds.USING:
                self._want(node)
            elif node.level < USED and node.kind == kinds.FUNCTION:
                is_open = self._names.gate(node, by_parameters=not by_user)
                self._gated.append((node, partial(self._is_associated, node, is_open)))

    def _is_associated(self, node: Node, is_open: Callable[[], bool]) -> bool:
        return node.space in self._inhabited and is_open()


def _any_kept(namesakes: list[Node], using: Node) -> bool:
    """Also where none is known, since the name may then be a class's member or the user's."""
    earlier = [node for node in namesakes if node.start < using.start]
    return not earlier or any(node.level for node in earlier)

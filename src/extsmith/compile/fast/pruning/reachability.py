"""Works out which declarations the user's code can reach, as a garbage collector marks from its roots.

It goes by name, and keeps too much rather than too little. A name that is reached keeps every overload and
redeclaration that lookup could find, so the compiler resolves each call as it would in the full text.

Some declarations are conditional: an operator or a specialisation is kept only once the types that it requires are.
Their conditions are tested again whenever the work list is empty.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from extsmith.compile.fast.pruning import declarations as kinds
from extsmith.compile.fast.pruning import references
from extsmith.compile.fast.pruning.declarations import ANY_CLASS, DECLARED, USED, EnclosingClass, Node
from extsmith.compile.fast.pruning.implicit_uses import c_library_functions, implicit_references
from extsmith.compile.fast.pruning.inline_bodies import RemovableBodies
from extsmith.compile.fast.pruning.lexing import KEYWORDS, blank_non_code
from extsmith.compile.fast.pruning.members import Members
from extsmith.compile.fast.pruning.parse_cache import ParseCache
from extsmith.compile.fast.pruning.symbol_table import Scope, SymbolTable

_KNOWN_NAMESPACES = ("std", "c10", "at", "torch", "cuda")
_TEMPLATE = re.compile(r"\b(template|auto)\b")  # a parameter of type auto makes one too
_MEMBER_OF_TEMPLATE = re.compile(r">\s*::")


class Reachability:
    """Call `add` for each declaration at namespace level, then `run`, which sets the `level` of each node."""

    def __init__(
        self,
        text: str,
        symbols: SymbolTable,
        parse_cache: ParseCache,
        bodies: RemovableBodies | None,
        *,
        with_all_members: bool,
    ) -> None:
        self._text = text
        self._members = Members(text, self._keep, are_all_used=with_all_members)
        self._symbols = symbols
        self._parse_cache = parse_cache
        self._bodies = bodies
        self._roots: list[Node] = []
        self._operators_and_qualified: list[Node] = []
        self._work: list[tuple[Node, int]] = []
        self._conditional: list[tuple[Node, Callable[[], bool]]] = []
        self._operators: dict[str, list[Node]] = defaultdict(list)
        self._namespaces_with_types: set[str] = set()  # kept types only
        self._owners: dict[str, list[EnclosingClass]] = defaultdict(list)
        self._followed: dict[object, set[str]] = defaultdict(set)
        self._looked_up: set[tuple[str, Scope]] = set()
        self._called: set[tuple[str, bool, bool]] = set()

    def add(self, node: Node, *, is_wanted: bool) -> None:
        kind = node.kind
        if kind in (kinds.DIRECTIVE, kinds.PRAGMA_OR_LABEL):
            node.level = USED
            if node.name:
                self._symbols.add_alias(*node.names)
            elif node.names:
                self._symbols.add_directive(node.namespace, node.names[1])
        elif node.is_user_code or kind == kinds.ALWAYS_KEPT:
            self._roots.append(node)
            if kind in (kinds.CLASS, kinds.ENUM, kinds.ALWAYS_KEPT):
                self._namespaces_with_types.add(node.namespace)
        elif kind in (kinds.OPERATOR, kinds.USING_OPERATOR) or "::" in node.name:
            self._operators_and_qualified.append(node)
        else:
            for name in node.names:
                self._symbols.declared.setdefault(name, []).append(node)
            if is_wanted and kind != kinds.EMPTY:
                self._keep(node)

    def run(self, *, is_device_only: bool = False) -> None:
        for node in self._operators_and_qualified:
            self._add_operator_or_qualified(node)
        self._follow_all(
            implicit_references(self._symbols), self._symbols.unqualified_scope(""), None, by_user=False
        )
        for node in c_library_functions(self._symbols, is_device_only=is_device_only):
            self._keep_if_choosable(node)
        for node in self._roots:
            node.level, node.owner = USED, ANY_CLASS
            self._follow_references(node, node.end, by_user=node.is_user_code)
        while self._work or self._recheck_conditions():
            self._visit(*self._work.pop())

    def _recheck_conditions(self) -> bool:
        waiting, self._conditional = self._conditional, []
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
            self._conditional.append((node, is_needed))

    def _add_operator_or_qualified(self, node: Node) -> None:
        """Ordinary lookup does not find these: an operator is not named, and `A::f` belongs to another scope."""
        symbols = self._symbols
        if node.kind == kinds.USING_OPERATOR:  # it is an error unless one of them is still declared
            scope = symbols.qualified_scope(node.required_types[0][0])
            same_name = [*self._operators[node.name], *symbols.declared.get(node.name, ())]
            targets = [other for other in same_name if other.namespace in scope]
            self._conditional.append((node, partial(_any_kept, targets, node)))
            self._operators[node.name].append(node)
            return
        *qualifiers, node.name = node.name.split("::")
        while qualifiers and qualifiers[0] in symbols.namespaces and not symbols.has_class(qualifiers[0]):
            candidates = symbols.namespaces[qualifiers.pop(0)]
            node.namespace = min(
                candidates,
                key=lambda namespace: (not namespace.startswith(node.namespace), len(namespace), namespace),
            )
        if qualifiers:
            classes = symbols.find(qualifiers[0], symbols.unqualified_scope(node.namespace))
            is_needed = partial(
                self._is_member_needed, node, qualifiers, classes, symbols.condition_for(node)
            )
            self._conditional.append((node, is_needed))
        elif node.kind == kinds.OPERATOR:
            self._operators[node.name].append(node)
            self._conditional.append((node, symbols.condition_for(node, by_parameters=True)))
        else:
            symbols.declared.setdefault(node.name, []).append(node)

    def _is_member_needed(
        self, node: Node, path: list[str], classes: list[Node], can_be_chosen: Callable[[], bool]
    ) -> bool:
        """For a member that is defined outside its class."""
        members = self._members
        is_called = (
            node.kind == kinds.OPERATOR
            or node.name in members.virtual_names
            or members.needs_definition(path[-1], node.name)
        )
        is_class_needed = all(members.needs_definition(*pair) for pair in pairwise(path))
        if not is_called or not is_class_needed or not can_be_chosen():
            return False
        enclosing = self._owners.get(path[-1], [])  # several if it has specialisations, whose members differ
        node.owner = enclosing[0] if len(enclosing) == 1 else ANY_CLASS
        return not classes or any(other.level == USED and other.kind != kinds.FORWARD for other in classes)

    def _visit(self, node: Node, level: int) -> None:
        if level == DECLARED:
            self._visit_declaration_only(node)
            return
        if node.kind in (kinds.CLASS, kinds.ENUM, kinds.FORWARD):
            self._namespaces_with_types.add(node.namespace)
        if (
            node.kind == kinds.FUNCTION
            and not node.owner
            and not self._text.startswith("template", node.start)
        ):
            # A class may define it as a friend.
            self._look_up(f"friend {node.name}", frozenset([node.namespace]))
        if node.kind == kinds.USING and not node.owner and node.required_types:
            self._keep_target_of(node)
        if node.kind == kinds.CLASS and node.body:
            self._visit_class(node, *node.body)
        elif node.body and self._omits_body(node):
            if not node.is_qualified:
                self._follow_references(node, node.body[0])
        else:
            self._follow_references(node, node.end)

    def _omits_body(self, node: Node) -> bool:
        if node.is_qualified and node.name in self._members.virtual_names:
            return False  # without its inline definition, another file would have to hold the vtable
        return bool(self._bodies and self._bodies.omits_body(node, self._text, self._symbols))

    def _keep_target_of(self, using: Node) -> None:
        """A using-declaration needs a target, and the overload that is kept may be in another namespace."""
        qualifier, name, _ = using.required_types[0]
        for namespace in self._symbols.namespaces.get(qualifier.rpartition("::")[2], ()):
            found = self._symbols.find(name, frozenset([namespace]))
            earlier = [node for node in found if node.start < using.start and node.kind == kinds.FUNCTION]
            if earlier and not any(node.level for node in earlier):
                self._keep(earlier[0])

    def _visit_class(self, node: Node, brace: int, end: int) -> None:
        declarations = self._parse_cache.members(self._text[brace + 1 : end - 1])
        if declarations is None:
            node.owner = ANY_CLASS
            self._follow_references(node, node.end)
            return
        self._follow_references(node, brace)
        head = blank_non_code(self._text[node.start : brace])
        min_movable_size = None if re.search(r"\btemplate\b", head) else node.min_movable_size
        node.members = [
            Node(declaration, brace + 1, node.namespace, min_movable_size) for declaration in declarations
        ]
        owner = EnclosingClass(
            node.name,
            frozenset(
                name for member in node.members if member.kind != kinds.FRIEND for name in member.names
            ),
            frozenset(references.template_parameters(head)).union(
                node.owner.template_parameters if node.owner else ()
            ),
            has_outer_scope=bool(node.owner) or ":" in head.replace("::", ""),
            not_methods=frozenset(
                name
                for member in node.members
                if not self._members.is_method(member)
                for name in member.names
            ),
        )
        self._owners[node.name].append(owner)
        functions = {member.name for member in node.members if member.kind == kinds.FUNCTION}
        for member in node.members:
            member.owner = owner
            self._members.add(member, owner.name, functions)

    def _visit_declaration_only(self, node: Node) -> None:
        """For a friend, or a function that nothing calls. The types in it need only forward declarations."""
        found = self._parse_cache.references(self._text[node.start : node.end], node.kind, node.name).uses
        scope = self._symbols.unqualified_scope(node.namespace)
        uses = found - node.owner.template_parameters if node.owner else found
        if node.kind == kinds.ALIAS:
            uses = uses - {node.name}  # or it would count as a use of itself
        need_definitions = {use for use in uses if not self._keep_forward_declarations(use, scope, node)}
        self._follow_all(need_definitions, scope, node.owner, by_user=False)

    def _keep_forward_declarations(self, use: str, scope: Scope, referrer: Node) -> bool:
        """Returns False, and keeps nothing, if forward declarations are not enough for this use."""
        symbols, (*qualifiers, name) = self._symbols, use.removesuffix("<").split("::")
        if not all(qualifier in symbols.namespaces for qualifier in qualifiers):
            return False
        found = symbols.find(name, symbols.qualified_scope(qualifiers[-1]) if qualifiers else scope)
        early = [node for node in found if node.start < referrer.start and node.kind != kinds.CLASS]
        if not early or any(node.kind not in (kinds.FORWARD, kinds.ALIAS, kinds.USING) for node in early):
            return False
        if use[-1] == "<" and not self._is_template_declared(found, referrer):
            return False
        for node in early:
            self._keep(node, DECLARED)
        if referrer.owner and not qualifiers:
            self._members.use_in(referrer.owner, name)
        return True

    def _is_template_declared(self, declarations: list[Node], referrer: Node) -> bool:
        """Its definition is needed for its members, as in `List<T>::iterator`, and for its default arguments."""
        return not _MEMBER_OF_TEMPLATE.search(self._text, referrer.start, referrer.end) and all(
            node.kind == kinds.FORWARD or (node.body and "=" not in self._text[node.start : node.body[0]])
            for node in declarations
        )

    def _follow_references(self, node: Node, end: int, *, by_user: bool = False) -> None:
        text, owner = self._text[node.start : end], node.owner
        scope = self._symbols.unqualified_scope(node.namespace)
        found = (
            references.in_user_code(text)
            if by_user
            else self._parse_cache.references(text, node.kind, node.name)
        )
        for alias, name in found.namespaces:
            if alias:
                self._symbols.add_alias(alias, name)
                self._followed.clear()
            else:
                scope |= self._symbols.qualified_scope(name)
        for suffix in found.suffixes:
            for operator in self._symbols.declared.get(f'""{suffix}', ()):
                self._keep(operator)
        for name in found.using_declarations:
            self._argument_dependent_lookup(name, by_user)
        if owner:
            for name in found.local & owner.not_methods:
                self._members.use_in(owner, name)
        self._follow_all(
            found.uses - owner.template_parameters if owner else found.uses, scope, owner, by_user=by_user
        )

    def _follow_all(
        self, uses: set[str], scope: Scope, owner: EnclosingClass | None, *, by_user: bool
    ) -> None:
        followed = self._followed[scope, owner, by_user]
        for use in uses - followed:
            if parts := references.identifiers(use):
                self._follow_first(use, parts, scope, owner, by_user)
                may_be_class = by_user or (use[0] in ".-:" and parts[0] not in _KNOWN_NAMESPACES)
                for qualifier, name in pairwise(parts):
                    may_be_class = self._follow_qualified(qualifier, name, may_be_class)
        followed |= uses

    def _follow_first(
        self, use: str, parts: list[str], scope: Scope, owner: EnclosingClass | None, by_user: bool
    ) -> None:
        lead, first, is_alone = use[0], parts[0], len(parts) == 1
        if use[-1] == ")":
            self._members.use_without_arguments(first)
            return
        if lead in ".-:":
            self._members.use(first)
            # After "->" it may be a trailing return type. If more names follow, it may be a class.
            is_plain = is_alone and "~" not in use and use[-1] != "<" and (lead == "." or use[-1] == "(")
            if lead == ":" or not is_plain:
                self._look_up(first, self._symbols.qualified_scope("") if lead == ":" else scope)
            return
        if owner:
            if not is_alone or use[-1] == "(" or first in owner.not_methods:
                self._members.use_in(owner, first)
            elif first in owner.members:
                return  # a variable that is named like a method
            elif owner.has_outer_scope:
                self._members.use_without_arguments(first)
            if is_alone and use[-1] == "(" and first in owner.members and first != owner.name:
                return  # a member hides everything further out
        if use == first and not by_user and self._is_overloaded(first, scope):
            return  # it must be a variable, since the bare name of an overloaded function has no value
        self._look_up(first, scope)
        if is_alone and use[-1] in "(<":
            self._argument_dependent_lookup(first, by_user, only_templates=use[-1] == "<")

    def _follow_qualified(self, qualifier: str, name: str, may_be_class: bool) -> bool:
        """Whether the qualifier may be a class. If so, the next name may be one too, even if a namespace has it."""
        is_namespace = qualifier in self._symbols.namespaces
        if is_namespace or qualifier in KEYWORDS:  # `return ::name`
            self._look_up(name, self._symbols.qualified_scope(qualifier if is_namespace else ""))
        if may_be_class := may_be_class or not is_namespace or qualifier in self._symbols.declared:
            self._members.use(name)
        return may_be_class

    def _is_overloaded(self, name: str, scope: Scope) -> bool:
        found = self._symbols.find(name, scope) if len(self._symbols.declared.get(name, ())) > 2 else []
        return (
            len(found) > 2
            and "::std" not in scope
            and all(node.kind == kinds.FUNCTION and node.namespace for node in found)
        )

    def _look_up(self, name: str, scope: Scope) -> None:
        if name in self._symbols.declared and (name, scope) not in self._looked_up:
            self._looked_up.add((name, scope))
            found = self._symbols.find(name, scope)
            for node in found:
                self._keep_if_choosable(node)
            # A template that names a function needs it declared, even if no overload can ever match.
            if found and found[0].kind == kinds.FUNCTION and not any(node.level for node in found):
                self._keep(found[0])

    def _keep_if_choosable(self, node: Node) -> None:
        if node.level == USED:
            return
        if node.kind == kinds.USING:  # it is an error unless one of the overloads is still declared
            qualifier, name, _ = node.required_types[0]
            scope = self._symbols.qualified_scope(qualifier)
            self._look_up(name, scope)
            self._keep_when(node, partial(_any_kept, self._symbols.find(name, scope), node))
        elif node.kind != kinds.ALIAS and any(exact for _, _, exact in node.required_types):
            self._keep_when(node, self._symbols.condition_for(node))
        else:
            self._keep(node)

    def _argument_dependent_lookup(self, name: str, by_user: bool, *, only_templates: bool = False) -> None:
        """Finds functions in the namespaces of the arguments' types. Any namespace with a kept type may be one."""
        if self._bodies and not by_user:
            self._bodies.called.add(name)
        if name not in self._symbols.declared or (name, by_user, only_templates) in self._called:
            return
        self._called.add((name, by_user, only_templates))
        for node in self._symbols.declared[name]:
            if node.kind == kinds.USING:
                self._keep_if_choosable(node)
            elif node.level < USED and node.kind == kinds.FUNCTION:
                if only_templates and not _TEMPLATE.search(self._text, node.start, node.end):
                    continue
                can_be_chosen = self._symbols.condition_for(node, by_parameters=not by_user)
                self._conditional.append((node, partial(self._is_associated, node, can_be_chosen)))

    def _is_associated(self, node: Node, can_be_chosen: Callable[[], bool]) -> bool:
        return node.namespace in self._namespaces_with_types and can_be_chosen()


def _any_kept(same_name: list[Node], using: Node) -> bool:
    """Also true if none is known, since the name may then be a class's member or the user's."""
    earlier = [node for node in same_name if node.start < using.start]
    return not earlier or any(node.level for node in earlier)

"""What is recorded of each declaration."""

from __future__ import annotations

from typing import NamedTuple

# The kinds of declaration. Integers and plain tuples, because marshal stores and loads tens of thousands.
BLOCK_OPEN, BLOCK_CLOSE = 0, 1  # of a namespace or extern "C" block
PRAGMA_OR_LABEL = 2  # always kept, and refers to nothing
ALWAYS_KEPT = 3  # kept, together with all that it refers to
DIRECTIVE = 4  # using namespace, or a namespace alias
EMPTY = 5  # a lone `;`
# Each of these is kept when its name is reached.
CLASS, FORWARD, ENUM, ALIAS, USING, FUNCTION, VARIABLE = range(6, 13)
OPERATOR = 13  # also constructors and destructors, which are called without being named
VIRTUAL = 14
FUNCTION_OR_OBJECT = 15  # `A b(c);` can be either
USING_OPERATOR = 16
FRIEND = 17  # a friend class. It has a name if this is also the class's declaration
INSTANTIATION = 18  # extern template class

# A type without which an overload or a specialisation cannot be chosen: (qualifier, name, is exact). "Exact" means
# that no other type can be converted to it there.
RequiredType = tuple[str, str, bool]
# Start, end, kind, names ("A::B::name" if qualified), required types, and the span of its class body or of a
# function body that could be compiled elsewhere.
Declaration = tuple[int, int, int, tuple[str, ...], tuple[RequiredType, ...], tuple[int, int] | None]

# The levels: how much of a declaration is needed. The types in one that is only DECLARED need no definitions.
DROPPED, DECLARED, USED = range(3)


class EnclosingClass(NamedTuple):
    """A class, as the code of its members sees it."""

    name: str
    members: frozenset[str] = frozenset()
    template_parameters: frozenset[str] = frozenset()
    has_outer_scope: bool = True  # a base class or an enclosing class
    not_methods: frozenset[str] = frozenset()  # the members that can be used by their bare name


ANY_CLASS = EnclosingClass("")  # where the class is not known, so any member of any class may be meant


class Node:
    """A declaration in a file's text, and how much of it is needed."""

    level = DROPPED
    members: list[Node] | None = None  # of a class that is kept
    owner: EnclosingClass | None = None
    has_prebuilt_body = False  # its body is compiled in the inline object
    # Set at namespace level only.
    file = ""  # the header that it is in, if any
    is_user_code = False

    def __init__(
        self, declaration: Declaration, base: int, namespace: str, min_movable_size: int | None
    ) -> None:
        start, end, self.kind, self.names, self.required_types, body = declaration
        self.start, self.end = base + start, base + end
        self.namespace = namespace  # "::a::b", without inline and unnamed namespaces
        self.name = self.names[0] if self.names else ""
        self.body = (base + body[0], base + body[1]) if body else None
        self.min_movable_size = min_movable_size  # a shorter body must stay here. With None, any body must

    @property
    def is_qualified(self) -> bool:
        """If so, this defines something that was declared earlier."""
        return bool(self.names) and "::" in self.names[0]

"""Declarations, placed in a file's text."""

from __future__ import annotations

from typing import NamedTuple

from extsmith.compile.fast.declarations import Declaration

# How much of a declaration is needed. Of one that is only DECLARED, the types need no definitions.
DROPPED, DECLARED, USED = range(3)


class Owner(NamedTuple):
    """A class, as the code of its members sees it."""

    name: str
    members: frozenset[str] = frozenset()
    hidden: frozenset[str] = frozenset()  # its template parameters
    looks_further: bool = True  # in a base class or an enclosing one


ANY_CLASS = Owner("")


class Node:
    level = DROPPED
    members: list[Node] | None = None  # of a class that is kept
    owner: Owner | None = None
    is_moved = False  # its body is compiled elsewhere
    # Set at namespace level only.
    file = ""  # the header that it is in, if any
    is_users = False

    def __init__(self, declaration: Declaration, base: int, space: str, movable_from: int | None) -> None:
        start, end, self.kind, self.names, self.gates, body = declaration
        self.start, self.end = base + start, base + end
        self.space = space  # "::a::b", without inline and unnamed namespaces
        self.name = self.names[0] if self.names else ""
        self.body = (base + body[0], base + body[1]) if body else None
        self.movable_from = movable_from  # the length from which its body may be compiled elsewhere

    @property
    def is_qualified(self) -> bool:
        """If so, it was declared before."""
        return bool(self.names) and "::" in self.names[0]

"""Finds the places in a device function that all the lanes of a warp reach together.

A value is *uniform* if all lanes agree on it. Only these count as uniform: literals, constants, the block's
number and size, and plain numbers and pointers to which nothing but uniform values is ever assigned.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Protocol

from extsmith.mend.cxx.functions import CxxFunction, Statement, statement_at
from extsmith.mend.cxx.stream import Stream, is_name
from extsmith.mend.cxx.variables import (
    ASSIGNS,
    CONSTANT,
    INTEGERS,
    NUMBER_WORDS,
    OPERATORS,
    STEPS,
    UNIFORM,
    Declaration,
    LocalVariable,
    Variables,
    declarations_in,
    end_of_value,
    ends_operand,
    is_cast,
)

WARP = 32
CONTROL = frozenset(
    ("if", "else", "for", "while", "do", "switch", "case", "default", "?", "&&", "||", "and", "or")
)
_EXITS = frozenset(("return", "break", "continue", "goto"))
ASSEMBLY = frozenset(("asm", "__asm", "__asm__"))
_PUNCTUATION = OPERATORS | {"&", "?", ":", "(", ")", ","}
_PURE = frozenset((*UNIFORM["functions"], *NUMBER_WORDS))
_STATEMENT_WORDS = CONTROL | _EXITS | ASSEMBLY | {"sizeof", "volatile", "decltype", "static_assert"}
_OF_AN_ACCESSOR = re.compile(r"\.(size|stride)\(\d+\)")


class LaneContext(Protocol):
    """What is known about the rest of the project."""

    def macro_words(self, name: str) -> frozenset[str] | None: ...
    def is_constant(self, name: str) -> bool: ...
    def number(self, code: Stream, at: int) -> int | None: ...
    def is_function(self, name: str) -> bool: ...
    def takes_values(self, function: str) -> bool: ...


def is_built_in(name: str) -> bool:
    return name in _PURE or bool(re.fullmatch(UNIFORM["by_value"], name))


class Lanes:
    def __init__(
        self,
        code: Stream,
        function: CxxFunction,
        uniform: Collection[int],
        program: LaneContext,
        *,
        in_rows: bool,
    ) -> None:
        """`uniform` has the indices of the uniform arguments. `in_rows` means that blockDim.x is a multiple of 32."""
        self.code = code
        self.function = function
        self.program = program
        self.in_rows = in_rows
        self._body = statement_at(code, function.body.start, function.body.stop)
        self._variables = variables = Variables(code, function, self._body)
        given = [
            parameter
            for number, parameter in enumerate(variables.parameters)
            if parameter and number in uniform
        ]
        self._accessors = {parameter.variable for parameter in given if self._is_accessor(parameter)}
        self._uniform = {local.variable for local in (*given, *variables.locals) if local.is_plain}
        self._uniform -= {local.variable for local in variables.locals if not local.is_plain}
        self._templated = self._template_numbers()
        self._divergent: set[int] = set()  # the tokens that only some lanes may reach
        self._writes: dict[int, LocalVariable] = {}
        self._changed: set[LocalVariable] = set()
        self._find_changes()
        state = None
        while state != (state := (len(self._uniform), len(self._divergent))):
            self._visit(self._body, [])
            self._follow_values()

    def all_reach(self, at: int) -> bool:
        return at not in self._divergent

    def _is_accessor(self, parameter: Declaration) -> bool:
        return self.function.is_kernel and any("PackedTensorAccessor" in word for word in parameter.type)

    def _template_numbers(self) -> set[str]:
        """The `N` of `template <int N>`."""
        code, head = self.code, self.function.head
        starts = (at for at in head if code[at - 1] in ("<", ",") and code[at] in NUMBER_WORDS)
        ends = ((at, next((n for n in head if n > at and code[n] in (",", ">", "=")), at)) for at in starts)
        found = (declared for at, end in ends for declared in declarations_in(code, range(at, end), head))
        return {declared.variable.name for declared in found if declared.is_plain}

    def _words(self, stretch: range) -> set[str]:
        """Includes the words that its macros expand to."""
        words = set(self.code.texts[stretch.start : stretch.stop])
        return words.union(*(self.program.macro_words(word) or () for word in words))

    # Variables

    def _takes_values(self, callee: str) -> bool:
        expansion = self.program.macro_words(callee)
        if expansion is None:
            return is_built_in(callee) or callee == "sizeof" or self.program.takes_values(callee)
        return all(
            word in _PUNCTUATION - {"&"} or word[:1].isdigit() or is_built_in(word) or self._is_fixed(word)
            for word in expansion
        )

    def _find_changes(self) -> None:
        """A variable is not uniform if anything is done to it other than reading or plain assignment."""
        code, variables = self.code, self._variables
        in_macros = {word for at in self.function.body for word in self.program.macro_words(code[at]) or ()}
        untracked = {
            declared.variable
            for declared in variables.declared.values()
            if declared.variable.name in in_macros
        }
        for at in self.function.body:
            declarations = (
                variables.meant_at(at) if is_name(code[at]) and at not in variables.declared else []
            )
            if not declarations or all(declared.type & CONSTANT for declared in declarations):
                continue
            if self._is_assigned(at):
                self._writes[at] = declarations[0].variable
            elif not variables.is_only_read(at, self._takes_values) or self._is_in_other_macro(at):
                untracked.add(declarations[0].variable)
        self._uniform -= untracked
        self._changed = untracked | set(self._writes.values())

    def _is_in_other_macro(self, at: int) -> bool:
        """In a macro's argument even `n + 1` may end up on the left of an assignment, or after an `&`."""
        while (at := self.code.parent[at]) > self.function.body.start:
            callee = self.code[at - 1]
            if self.code[at] == "(" and self.program.macro_words(callee) and not self._takes_values(callee):
                return True
        return False

    def _is_assigned(self, at: int) -> bool:
        """As in `n = …;`, `n++` and `++n`, with the result unused."""
        code = self.code
        first = at - (code[at - 1] in STEPS)
        last = end_of_value(code, at, len(code))
        is_whole = code[at + 1] in ASSIGNS or (last - first == 2 and STEPS & {code[first], code[at + 1]})
        opener = code.parent[at]
        stands_alone = code[opener] == "{" or code[opener - 1] == "for"
        return (
            bool(is_whole)
            and stands_alone
            and code[first - 1] in (";", "{", "}", "(", ",", ")", "else", "do")
        )

    def _follow_values(self) -> None:
        code = self.code
        for local in self._variables.locals:
            if local.value and not self.is_uniform(local.value):
                self._uniform.discard(local.variable)
        for at, variable in self._writes.items():
            value = range(at + 2, end_of_value(code, at, len(code)))
            if at in self._divergent or (code[at + 1] in ASSIGNS and not self.is_uniform(value)):
                self._uniform.discard(variable)

    # Expressions

    def is_uniform(self, stretch: range) -> bool:
        if self._is_same_within_a_warp(stretch):
            return True
        at: int | None = stretch.start
        while at is not None and at < stretch.stop:
            at = self._past_uniform(at)
        return at is not None

    def _past_uniform(self, at: int) -> int | None:
        """The place after the uniform value or the operator that begins here. None for anything else."""
        code, word = self.code, self.code[at]
        if word == "(":
            return code.after(at) if self.is_uniform(range(at + 1, code.after(at) - 1)) else None
        if word == "*":
            return at + 1 if ends_operand(code, at - 1) and not is_cast(code, at - 1) else None
        if word in _PUNCTUATION or word.lstrip(".")[:1].isdigit():
            return at + 1
        if word == "sizeof" and code[at + 1] == "(":
            return code.after(at + 1)
        if (expansion := self.program.macro_words(word)) is not None:
            return at + 1 if all(map(self._is_uniform_in_macro, expansion)) else None
        if declarations := self._variables.meant_at(at):
            variable = declarations[0].variable
            if variable in self._accessors and _OF_AN_ACCESSOR.fullmatch(
                code.spelling(range(at + 1, at + 6))
            ):
                return at + 6 if self._is_never_assigned(word) else None
            return at + 1 if variable in self._uniform and code[at + 1] != "(" else None
        if word in UNIFORM["vectors"] or word == "threadIdx":
            parts = ("x", "y", "z") if word != "threadIdx" else ("y", "z") if self.in_rows else ()
            return at + 3 if code[at + 1] == "." and code[at + 2] in parts else None
        is_pure = word in _PURE and not self.program.is_function(word)
        return at + 1 if is_pure or (self._is_fixed(word) and code[at + 1] != "(") else None

    def _is_never_assigned(self, name: str) -> bool:
        return all(self.code[at + 1] in (".", "[") for at in self.function.body if self.code[at] == name)

    def _is_fixed(self, word: str) -> bool:
        """A constant, which no variable of this function hides."""
        if any(declared.variable.name == word for declared in self._variables.declared.values()):
            return False
        is_declared_unseen = any(
            self.code[at] == word and (self.code[at + 1] in ASSIGNS or self.code[at + 1] == ":")
            for at in self.function.body
            if self.code[at - 1] not in ("?", "case")
        )
        is_known = word in UNIFORM["values"] or word in self._templated or self.program.is_constant(word)
        return is_known and not is_declared_unseen

    def _is_uniform_in_macro(self, word: str) -> bool:
        is_plain = word in _PUNCTUATION or word[:1].isdigit() or word in _PURE
        return is_plain or self.program.macro_words(word) is not None or self._is_fixed(word)

    def _is_same_within_a_warp(self, stretch: range) -> bool:
        """`threadIdx.x / 32`, `threadIdx.x >> 5` and `threadIdx.x < 32`."""
        number = self.program.number(self.code, stretch[-1]) if len(stretch) > 2 and self.in_rows else None
        if not number:
            return False
        if self.code.spelling(stretch[-3:-1]) == ">>":
            return number >= 5 and self._is_thread_number(stretch[:-3])
        is_by_warps = self.code[stretch[-2]] in ("/", "<", ">=") and number % WARP == 0
        return is_by_warps and self._is_thread_number(stretch[:-2])

    def _is_thread_number(self, stretch: range) -> bool:
        if len(stretch) != 1:
            return self.code.spelling(stretch) == "threadIdx.x"
        declarations = self._variables.meant_at(stretch.start)
        return bool(declarations) and all(
            declared in self._variables.locals
            and declared.is_plain
            and declared.type - CONSTANT <= INTEGERS | {"auto"}
            and declared.variable not in self._changed
            and self.code.spelling(declared.value or range(0)) == "threadIdx.x"
            for declared in declarations
        )

    # Control flow

    def _may_be_unseen_macro(self, at: int) -> bool:
        """Whether a name that is called, or is a statement by itself, may be a macro from outside the project."""
        code, word = self.code, self.code[at]
        is_statement = code[at - 1] in (";", "{", "}", ")", "else") and code[at + 1] == ";"
        if (
            not is_name(word)
            or not (code[at + 1] == "(" or is_statement)
            or code[at - 1] in (".", "->", "::")
        ):
            return False
        if (expansion := self.program.macro_words(word)) is not None:
            return any(
                part.isupper() and not self._is_uniform_in_macro(part) for part in expansion if len(part) > 1
            )
        is_known = word in _STATEMENT_WORDS or is_built_in(word) or self.program.is_function(word)
        return not (is_known or self._variables.meant_at(at))

    def _mark_divergent_parts(self, part: range) -> None:
        """Marks as divergent what follows `?` or `&&`, and the contents of a lambda, a label or a branching macro."""
        for at in part:
            if self.code[at] == "{" or not CONTROL.isdisjoint(self._words(range(at, at + 1))):
                self._divergent.update(range(at + 1, part.stop))
                return
            if self._may_be_unseen_macro(at):
                self._divergent.update(range(at + 1, self.code.after(at + 1)))

    def _visit(self, statement: Statement, loops: list[range]) -> None:
        first = self.code[statement.whole.start]
        known = statement.kind != "loop" or first in ("for", "while", "do")
        conditions = statement.head[1:2] if first == "for" and len(statement.head) == 3 else statement.head
        if statement.kind in ("branch", "loop"):
            is_ranged = first == "for" and len(statement.head) != 3
            if not known or is_ranged or first == "switch" or not all(map(self.is_uniform, conditions)):
                inside = statement.whole if statement.kind == "loop" else statement.children[0].whole
                self._divergent.update(range(inside.start, statement.whole.stop))
        for part in statement.head:
            self._mark_divergent_parts(part)
            self._note_exits(part, loops, is_statement=statement.kind == "plain" or not known)
        inner = [*loops, statement.whole] if statement.kind == "loop" or first == "switch" else loops
        for child in statement.children:
            self._visit(child, inner)

    def _note_exits(self, part: range, loops: list[range], *, is_statement: bool) -> None:
        words = self._words(part)
        may_return = is_statement and bool(part) and self._may_be_unseen_macro(part.start)
        if "goto" in words:
            self._divergent.update(self.function.body)
        elif may_return or not self._divergent.isdisjoint(part) or not CONTROL.isdisjoint(words):
            if may_return or "return" in words:
                self._divergent.update(range(loops[0].start if loops else part.stop, self.function.body.stop))
            elif words & _EXITS:
                self._divergent.update(*(loops if "continue" in words else loops[-1:]))

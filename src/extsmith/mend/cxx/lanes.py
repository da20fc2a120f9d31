"""Finds the places in a device function that all the lanes of a warp reach together.

A value is *varying* if lanes may disagree on it. Whatever is not understood counts as varying.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from extsmith.mend.cxx.functions import Function, Statement, statement_at
from extsmith.mend.cxx.lexer import CLOSERS, Stream, is_name
from extsmith.mend.cxx.patterns import start_of_object

WARP = 32
CONTROL = frozenset(
    ("if", "else", "for", "while", "do", "switch", "case", "default", "?", "&&", "||", "and", "or")
)
_EXITS = frozenset(("return", "break", "continue", "goto"))
_ASSIGNS = frozenset(("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="))
_STEPS = frozenset(("++", "--"))
_ASSEMBLY = frozenset(("asm", "__asm", "__asm__"))
_PURE = frozenset(
    ("min", "max", "abs", "ceil", "floor", "sizeof", "int", "unsigned", "long", "float", "size_t", "int64_t")
)
_Variable = tuple[str, int]  # a name, and the place of its declaration


class Program(Protocol):
    """What the function's surroundings say."""

    @property
    def blocks_are_rows(self) -> bool: ...
    def macro_words(self, name: str) -> frozenset[str] | None: ...
    def constant(self, word: str) -> int | None: ...
    def takes_values(self, function: str) -> bool: ...


class Lanes:
    def __init__(self, code: Stream, function: Function, varying: set[str], program: Program) -> None:
        """`varying` names the parameters that are."""
        self.code = code
        self.function = function
        self.program = program
        self._body = statement_at(code, function.body.start, function.body.stop)
        self._scopes = list(self._declarations(self._body, function.body))
        self._varying: set[_Variable] = {(name, -1) for name in (*varying, "threadIdx")}
        self._split: set[int] = set()  # the tokens that only some lanes may reach
        size = -1
        while size != (size := len(self._varying) + len(self._split)):
            self._visit(self._body, [])

    def all_reach(self, at: int) -> bool:
        return at not in self._split

    def _declarations(self, statement: Statement, scope: range) -> Iterator[tuple[int, range]]:
        code = self.code
        scope = scope if statement.kind == "plain" else statement.whole
        for at in (at for part in statement.head for at in part):
            typed = is_name(code[at - 1]) and code[at - 1] not in CONTROL | _EXITS
            if typed and code[at + 1] == "=" and code.parent[at] == code.parent[statement.head[0].start]:
                yield at, scope
        for child in statement.children:
            yield from self._declarations(child, scope if statement.kind == "block" else child.whole)

    def _variable(self, at: int) -> _Variable:
        name = self.code[at]
        places = (
            place for place, scope in self._scopes if place <= at < scope.stop and self.code[place] == name
        )
        return name, max(places, default=-1)

    def _words(self, stretch: range) -> set[str]:
        """With those that its macros bring."""
        words = set(self.code.texts[stretch.start : stretch.stop])
        return words.union(*(self.program.macro_words(word) or () for word in words))

    def varies(self, stretch: range) -> bool:
        code = self.code
        while stretch and code[stretch.start] == "(" and code.partner.get(stretch.start) == stretch.stop - 1:
            stretch = stretch[1:-1]
        if self._is_one_value_a_warp(stretch):
            return False
        return any(self._token_varies(at) for at in stretch)

    def _token_varies(self, at: int) -> bool:
        code, word = self.code, self.code[at]
        if word in ("[", "->") or (word == "*" and not self._ends_operand(at - 1)):
            return True  # memory, which may be the lane's own
        if not is_name(word) or word in _PURE:
            return False
        if (brought := self.program.macro_words(word)) is not None:
            return any(self._may_vary_in_macro(one) for one in brought)
        if code[at + 1] == "(":
            return word not in ("size", "stride") or code[at - 1] != "."
        if code[at + 1] == "<" and word != "static_cast" and self._calls_template(at):
            return True
        return code[at - 1] != "." and self._variable(at) in self._varying

    def _calls_template(self, at: int) -> bool:
        closers = (n for n in range(at + 2, at + 16) if self.code[n] == ">" and self.code[n + 1] == "(")
        return any(self.code.template_opener(closer) == at + 1 for closer in closers)

    def _may_vary_in_macro(self, word: str) -> bool:
        is_plain = word in _PURE or word in ("blockDim", "gridDim", "blockIdx", "x", "y", "z")
        if not is_name(word):
            return word in ("[", "->")
        return not is_plain and self.program.macro_words(word) is None and self.program.constant(word) is None

    def _ends_operand(self, at: int) -> bool:
        word = self.code[at]
        return (
            word in ("]",)
            or word[:1].isdigit()
            or (is_name(word) and word not in _EXITS)
            or self._ends_group(at)
        )

    def _ends_group(self, at: int) -> bool:
        """A closing bracket may also end a cast, after which * and & are unary."""
        return self.code[at] == ")" and at - self.code.partner.get(at, at) > 3 and self.code[at - 1] != "*"

    def _is_one_value_a_warp(self, stretch: range) -> bool:
        """`threadIdx.x / 32`, `threadIdx.x >> 5` and `threadIdx.x < 32`, where a block is one row."""
        number = self.program.constant(self.code[stretch[-1]]) if len(stretch) > 2 else None
        if not number or not self.program.blocks_are_rows:
            return False
        if self.code.spelling(stretch[-3:-1]) == ">>":
            return number >= 5 and self._is_thread_number(stretch[:-3])
        return (
            self.code[stretch[-2]] in ("/", "<", ">=")
            and number % WARP == 0
            and self._is_thread_number(stretch[:-2])
        )

    def _is_thread_number(self, stretch: range) -> bool:
        code = self.code
        if len(stretch) != 1:
            return code.spelling(stretch) == "threadIdx.x"
        name, place = self._variable(stretch.start)
        changed = (
            at for at in self.function.body if code[at] == name and at != place and self._is_changed(at)
        )
        return (
            place >= 0 and code.spelling(range(place + 2, place + 6)) == "threadIdx.x;" and not any(changed)
        )

    def _is_changed(self, at: int) -> bool:
        code = self.code
        return code[at + 1] in _ASSIGNS | _STEPS or code[at - 1] in _STEPS or self._escapes(at)

    def _escapes(self, at: int) -> bool:
        """Whether the variable may be changed through a pointer, a reference or a macro."""
        code = self.code
        if code[at - 1] == "&" and not self._ends_operand(at - 2):
            return True
        if code[at - 1] == "=" and code[at - 3] in ("&", "&&"):
            return True
        opener = code.parent[at]
        if code[opener] != "(" or code[at - 1] not in ("(", ",") or code[at + 1] not in (",", ")", "."):
            return False
        callee = (code.template_opener(opener - 1) or 0) - 1 if code[opener - 1] == ">" else opener - 1
        name = code[callee]
        if (
            not is_name(name)
            or name in _PURE | CONTROL | _EXITS
            or name.startswith(("__", "atomic", "static_cast"))
        ):
            return False
        if (brought := self.program.macro_words(name)) is not None:
            return not brought.isdisjoint(_ASSIGNS | _STEPS | {"&"})
        return not self.program.takes_values(name)

    def _end_of_value(self, at: int, limit: int) -> int:
        while at < limit and self.code[at] not in (",", ";", *CLOSERS):
            at = self.code.after(at)
        return at

    def _taint(self, stretch: range) -> None:
        self._varying |= {self._variable(at) for at in stretch if is_name(self.code[at])}

    def _note_effects(self, part: range) -> None:
        code, words = self.code, self._words(part)
        if words & _ASSEMBLY:
            self._taint(part)
        for at in part:
            word, split = code[at], at in self._split
            if (
                is_name(word)
                and word not in ("blockIdx", "blockDim", "gridDim", "warpSize")
                and self._escapes(at)
            ):
                self._taint(range(at, at + 1))
            elif word in _STEPS and split:
                self._taint(range(at - 1, at + 2))
            elif word in _ASSIGNS:
                first = start_of_object(code, at - 1)
                target = range(part.start if first is None else first, at)
                if split or self.varies(range(at + 1, self._end_of_value(at + 1, part.stop))):
                    self._taint(target[:1] if is_name(code[target.start]) else target)
            elif (
                is_name(word)
                and code[at + 1] in ("(", "{")
                and (is_name(code[at - 1]) or code[at - 1] in (">", ","))
            ):
                if self.varies(range(at + 2, code.after(at + 1) - 1)):  # `int lane(threadIdx.x)`
                    self._taint(range(at, at + 1))
            elif (brought := self.program.macro_words(word)) and not brought.isdisjoint(_ASSIGNS | _STEPS):
                self._varying |= {
                    (n, p) for n in brought for p in (-1, *(p for p, _ in self._scopes)) if is_name(n)
                }

    def _split_inside(self, part: range) -> None:
        """What follows `?` or `&&`, and what a lambda, a label or a macro with a branch holds."""
        for at in part:
            if self.code[at] == "{" or not CONTROL.isdisjoint(self._words(range(at, at + 1))):
                self._split.update(range(at + 1, part.stop))
                return

    def _visit(self, statement: Statement, loops: list[range]) -> None:
        first = self.code[statement.whole.start]
        known = statement.kind != "loop" or first in ("for", "while", "do")
        conditions = statement.head[1:2] if first == "for" and len(statement.head) == 3 else statement.head
        if statement.kind in ("branch", "loop"):
            is_ranged = first == "for" and len(statement.head) != 3
            if not known or is_ranged or first == "switch" or any(map(self.varies, conditions)):
                inside = statement.whole if statement.kind == "loop" else statement.children[0].whole
                self._split.update(range(inside.start, statement.whole.stop))
        for part in statement.head:
            self._split_inside(part)
            self._note_effects(part)
            self._note_exits(part, loops)
        inner = [*loops, statement.whole] if statement.kind == "loop" or first == "switch" else loops
        for child in statement.children:
            self._visit(child, inner)

    def _note_exits(self, part: range, loops: list[range]) -> None:
        words = self._words(part)
        if "goto" in words or (words & _ASSEMBLY and any("exit" in word for word in words)):
            self._split.update(self.function.body)
        elif not self._split.isdisjoint(part) or not CONTROL.isdisjoint(words):
            if "return" in words:
                after = loops[0].start if loops else part.stop
                self._split.update(range(after, self.function.body.stop))
            elif words & _EXITS:
                self._split.update(*(loops if "continue" in words else loops[-1:]))

"""The numbers and pointers that a function declares, and which uses of them cannot change them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from extsmith.knowledge.files import table
from extsmith.mend.cxx.functions import CxxFunction, Statement
from extsmith.mend.cxx.stream import Stream, is_name

UNIFORM = table("mends/intrinsics")["uniform"]
INTEGERS = frozenset(UNIFORM["integers"])
CONSTANT = frozenset(("const", "constexpr"))
NUMBER_WORDS = frozenset((*INTEGERS, *UNIFORM["other_numbers"], *CONSTANT, "std", "::"))
ASSIGNS = frozenset(("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="))
STEPS = frozenset(("++", "--"))
OPERATORS = frozenset(
    ("+", "-", "*", "/", "%", "<", ">", "<=", ">=", "==", "!=", "&&", "||", "|", "^", "!", "~")
)
_KEYWORDS = frozenset(("return", "else", "do", "case", "goto", "throw", "delete"))


@dataclass(frozen=True)
class LocalVariable:
    name: str
    scope: range


@dataclass(frozen=True)
class Declaration:
    at: int  # of the name
    type: frozenset[str]  # its words
    value: range | None  # after the `=`
    is_plain: bool  # a number or a pointer of this thread's own, with no constructor to run
    variable: LocalVariable


def end_of_value(code: Stream, at: int, limit: int) -> int:
    while at < limit and code[at] not in (",", ";", ")", "]", "}"):
        at = code.after(at)
    return at


def _end_of_type(code: Stream, part: range) -> int | None:
    """Where the first declarator begins. None if this is no declaration."""
    at = part.start + (code[part.start] == "::")
    if not is_name(code[at]) or code[at] in _KEYWORDS:
        return None
    while at < part.stop:
        if code[at] == "<":
            closers = (n for n in range(at, part.stop) if code[n] == ">" and code.template_opener(n) == at)
            at = next(closers, part.stop)
        elif code[at] == "(" and code[at - 1] in ("decltype", "alignas", "__align__", "__attribute__"):
            at = code.after(at) - 1
        elif code[at] in ("*", "&", "&&") or (code[at] == "[" and code[at - 1] == "auto"):
            return at
        elif not is_name(code[at]) and code[at] != "::":
            break
        at += 1
    is_named = at - 1 > part.start and is_name(code[at - 1]) and code[at - 2] != "::"
    return at - 1 if is_named and at <= part.stop else None


def declarations_in(code: Stream, part: range, scope: range) -> Iterator[Declaration]:
    at = _end_of_type(code, part)
    words = frozenset(code.texts[part.start : at])
    while at is not None and at < part.stop:
        first, end = at, end_of_value(code, at, part.stop)
        while code[at] in ("*", "&", "&&", "const", "__restrict__", "__restrict"):
            at += 1
        marks = frozenset(code.texts[first:at])
        value = range(at + 2, end) if code[at + 1] == "=" else None
        if "*" in marks:
            is_known, kind = words.isdisjoint(("static", "extern", "__shared__")), marks
        else:
            is_known, kind = words <= NUMBER_WORDS | {"auto"}, words
        is_plain = is_known and marks.isdisjoint(("&", "&&")) and (bool(value) or at + 1 == end)
        for name in range(at, code.after(at)):  # several in a structured binding
            if is_name(code[name]):
                yield Declaration(
                    name, kind, value, is_plain and name == at, LocalVariable(code[name], scope)
                )
        at = end + 1


def _in_statement(code: Stream, statement: Statement, scope: range) -> Iterator[Declaration]:
    # The other parts of a `for` are expressions, though `i * n` looks like a declaration.
    for part in statement.head[:1] if code[statement.whole.start] == "for" else statement.head:
        found = list(declarations_in(code, part, scope if statement.kind == "plain" else statement.whole))
        if statement.kind == "plain" or "=" in code.texts[part.start : part.stop] or code[part.stop] == ";":
            yield from found
    for child in statement.children:
        yield from _in_statement(code, child, statement.whole if statement.kind == "block" else child.whole)


class Variables:
    def __init__(self, code: Stream, function: CxxFunction, body: Statement) -> None:
        self.code = code
        self.parameters = [
            next(declarations_in(code, parameter, function.body), None) for parameter in function.parameters
        ]
        self.locals = list(_in_statement(code, body, function.body))
        self.declared = {declared.at: declared for declared in (*self.parameters, *self.locals) if declared}

    def meant_at(self, at: int) -> list[Declaration]:
        """The declarations of the variable that a name means. Each branch of an #if may have one."""
        if self.code[at - 1] in (".", "->", "::"):
            return []
        name = self.code[at]
        around = [
            declared
            for declared in self.declared.values()
            if declared.variable.name == name and declared.at <= at < declared.variable.scope.stop
        ]
        return [declared for declared in around if declared.variable == around[-1].variable]

    def is_only_read(self, at: int, takes_values: Callable[[str], bool]) -> bool:
        """Whether this use of a variable only reads its value, and takes no reference to it."""
        code, first, last = self.code, at, at
        while True:
            before, after, opener = code[first - 1], code[last + 1], code.parent[first]
            if (
                before in STEPS
                or after in ASSIGNS | STEPS
                or (before == "&" and not ends_operand(code, first - 2))
            ):
                return False
            if {before, after} & (OPERATORS | {"&"}) or after in ("?", "[", "->") or before == "return":
                return True
            if before in ASSIGNS:
                return not any(
                    local.value and first in local.value and not local.is_plain for local in self.locals
                )
            if before == ")":
                return is_cast(code, first - 1)
            if before in ("?", ":") and (outer := self._choice_around(first)) != (first, last):
                first, last = outer
            elif code[opener] != "(":
                return code[opener] == "[" and code[opener - 1] != "auto"
            elif callee := callee_of(code, opener):
                return callee in ("if", "while", "for", "switch", *NUMBER_WORDS) or takes_values(callee)
            elif code[opener - 1] in (")", "]", "}", ">") and not is_cast(code, opener - 1):
                return False
            else:
                first, last = opener, code.after(opener) - 1

    def _choice_around(self, at: int) -> tuple[int, int]:
        """The ends of the `a ? b : c` that a token is in."""
        code, first = self.code, at
        while first and code[first - 1] not in ("(", "[", "{", "}", ",", ";", "return", *ASSIGNS):
            first = code.partner.get(first - 1, first - 1)
        return first, end_of_value(code, at, len(code)) - 1


def callee_of(code: Stream, opener: int) -> str:
    """The name before a `(`, past any template arguments. Empty where there is none."""
    at = (code.template_opener(opener - 1) or 0) - 1 if code[opener - 1] == ">" else opener - 1
    return code[at] if is_name(code[at]) and code[at] not in _KEYWORDS else ""


def is_cast(code: Stream, closer: int) -> bool:
    """Whether the parenthesis ends a cast to a number type."""
    opener = code.partner.get(closer, closer)
    is_sizeof = code[opener - 1] == "sizeof"
    return code[closer] == ")" and not is_sizeof and set(code.texts[opener + 1 : closer]) <= NUMBER_WORDS


def ends_operand(code: Stream, at: int) -> bool:
    """Whether a `*` or `&` after this token surely has two operands."""
    word = code[at]
    if word == ")":
        opener = code.partner.get(at, at)
        may_be_type = all(
            is_name(text) or text in ("*", "&", "::", "<", ">") for text in code.texts[opener + 1 : at]
        )
        callee = callee_of(code, opener)
        return callee not in ("if", "while", "for") and (bool(callee) or not may_be_type)
    return word == "]" or word[:1].isdigit() or (is_name(word) and word not in _KEYWORDS)

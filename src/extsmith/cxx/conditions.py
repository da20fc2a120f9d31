"""Evaluates the condition of an #if. None means unknown; the result is unknown only if it depends on one."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

_TOKEN = re.compile(
    r"""__has_include\s*\(\s*[<"][^>"]*[>"]\s*\)|\w[\w']*|'.'|&&|\|\||<<|>>|[<>=!]=|\#\#|\S"""
)
_NUMBER = re.compile(r"(0[xX][\da-fA-F]{1,32}|0[bB][01]{1,64}|0[0-7]{0,32}|[1-9]\d{0,32})[uUlLzZ]*")
_KEYWORDS: dict[str, str | int] = {"true": 1, "false": 0, "and": "&&", "or": "||", "not": "!"}
_MAX_STEPS = 2000


class Macro(NamedTuple):
    body: str | None  # None if unknown
    parameters: tuple[str, ...] | None = None
    sure: bool = True  # that it is defined at all


class Question(NamedTuple):
    """A part of a condition that the project's own macros do not answer."""

    kind: str  # "defined", "value" or "header"
    subject: str


Term = str | int | Question | None
Macros = Mapping[str, Macro | None]  # None for one that was undefined
Answerer = Callable[[Question], int | None]


class _ConditionSyntaxError(Exception):
    pass


@lru_cache(maxsize=8192)
def _tokens(text: str) -> tuple[str, ...]:
    return tuple(_TOKEN.findall(text))


def integer(token: str) -> int | None:
    found = _NUMBER.fullmatch(token.replace("'", ""))
    if not found:
        return None
    return int(found[1], 8) if found[1].isdigit() and found[1][0] == "0" else int(found[1], 0)


def _arguments(waiting: list[tuple[str, frozenset[str]]]) -> list[list[tuple[str, frozenset[str]]]]:
    """Takes "(a, b)" off the stack."""
    found: list[list[tuple[str, frozenset[str]]]] = [[]]
    waiting.pop()
    depth = 1
    while True:
        token = waiting.pop()
        depth += (token[0] == "(") - (token[0] == ")")
        if depth == 0:
            return found
        if token[0] == "," and depth == 1:
            found.append([])
        else:
            found[-1].append(token)


def _is_defined(name: str, macros: Macros) -> Term:
    if name not in macros:
        return Question("defined", name)
    macro = macros[name]
    return 0 if macro is None else 1 if macro.sure else None


def _expand(condition: str, macros: Macros) -> tuple[Term, ...]:
    terms: list[Term] = []
    # Each token goes with the macros that it came from, which it may not expand again.
    waiting: list[tuple[str, frozenset[str]]] = [
        (token, frozenset()) for token in reversed(_tokens(condition))
    ]
    for _ in range(_MAX_STEPS):
        if not waiting:
            return tuple(terms)
        token, hidden = waiting.pop()
        called = bool(waiting) and waiting[-1][0] == "("
        macro = None if token in hidden else macros.get(token)
        if token == "defined":
            name = (_arguments(waiting)[0][0] if called else waiting.pop())[0]
            terms.append(_is_defined(name, macros))
        elif token.startswith("__has_include") and token.endswith(")"):
            terms.append(Question("header", token.partition("(")[2][:-1].strip()))
        elif token[0].isdigit():
            terms.append(integer(token))
        elif token[0] == "'" and len(token) == 3:
            terms.append(ord(token[1]))
        elif token in _KEYWORDS:
            terms.append(_KEYWORDS[token])
        elif not token.isidentifier():
            terms.append(token)
        elif macro and macro.sure and macro.body is not None and (macro.parameters is None or called):
            given = (
                {}
                if macro.parameters is None
                else dict(zip(macro.parameters, _arguments(waiting), strict=False))
            )
            inner = hidden | {token}
            for part in reversed(_tokens(macro.body)):
                waiting += reversed(given.get(part, [(part, inner)]))
        elif called:
            _arguments(waiting)
            terms.append(None)
        else:
            terms.append(None if macro else 0 if token in macros else Question("value", token))
    raise _ConditionSyntaxError


@lru_cache(maxsize=8192)
def names_in(text: str) -> tuple[str, ...]:
    return tuple({token for token in _tokens(text) if token.isidentifier()})


@lru_cache(maxsize=8192)
def _expand_with(condition: str, macros: tuple[tuple[str, Macro | None], ...]) -> tuple[Term, ...] | None:
    """A cached expansion. None if those macros use other macros, which the cache key lacks."""
    is_closed = not any(macro and macro.body and names_in(macro.body) for _, macro in macros)
    return _expand(condition, dict(macros)) if is_closed else None


def expand(condition: str, macros: Macros) -> tuple[Term, ...]:
    try:
        named = tuple([(name, macros[name]) for name in names_in(condition) if name in macros])
        return _expand_with(condition, named) or _expand(condition, macros)
    except (_ConditionSyntaxError, IndexError):
        return (None,)


def _divide(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "||": (1, lambda a, b: bool(a or b)),
    "&&": (2, lambda a, b: bool(a and b)),
    "|": (3, operator.or_),
    "^": (4, operator.xor),
    "&": (5, operator.and_),
    "==": (6, operator.eq),
    "!=": (6, operator.ne),
    "<": (7, operator.lt),
    ">": (7, operator.gt),
    "<=": (7, operator.le),
    ">=": (7, operator.ge),
    "<<": (8, lambda a, b: a << min(b, 64)),
    ">>": (8, operator.rshift),
    "+": (9, operator.add),
    "-": (9, operator.sub),
    "*": (10, operator.mul),
    "/": (10, _divide),
    "%": (10, lambda a, b: a - b * _divide(a, b)),
}
_UNARY: dict[str, Callable[[int], int]] = {
    "!": operator.not_,
    "-": operator.neg,
    "+": operator.pos,
    "~": lambda a: -a - 1,
}


def _combined(sign: str, left: int | None, right: int | None) -> int | None:
    if sign == "||" and (left or right):
        return 1
    if sign == "&&" and 0 in (left, right):
        return 0
    try:
        return None if left is None or right is None else int(_BINARY[sign][1](left, right))
    except (ZeroDivisionError, ValueError):
        return None


def _operand(rest: list[Term], answer: Answerer) -> int | None:
    term = rest.pop()
    if isinstance(term, Question):
        return answer(term)
    if not isinstance(term, str):
        return term
    if term in _UNARY:
        value = _operand(rest, answer)
        return None if value is None else int(_UNARY[term](value))
    if term != "(":
        raise _ConditionSyntaxError
    value = _expression(rest, answer, 0)
    if rest.pop() != ")":
        raise _ConditionSyntaxError
    return value


def _expression(rest: list[Term], answer: Answerer, min_precedence: int) -> int | None:
    value = _operand(rest, answer)
    while (
        rest and isinstance(sign := rest[-1], str) and sign in _BINARY and _BINARY[sign][0] > min_precedence
    ):
        rest.pop()
        value = _combined(sign, value, _expression(rest, answer, _BINARY[sign][0]))
    if min_precedence == 0 and rest and rest[-1] == "?":
        rest.pop()
        then = _expression(rest, answer, 0)
        if rest.pop() != ":":
            raise _ConditionSyntaxError
        otherwise = _expression(rest, answer, 0)
        return (then if then == otherwise else None) if value is None else then if value else otherwise
    return value


def evaluate(terms: Sequence[Term], answer: Answerer) -> bool | None:
    rest = list(reversed(terms))
    try:
        value = _expression(rest, answer, 0)
    except (_ConditionSyntaxError, IndexError, RecursionError):
        return None
    return None if value is None or rest else bool(value)

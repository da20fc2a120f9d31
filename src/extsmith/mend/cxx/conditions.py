"""Evaluates the condition of an #if, as far as it is known. None is "cannot be told"."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

_MOST_EXPANSIONS = 200
_OPERATORS: list[dict[str, Callable[[int, int], int]]] = [
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << min(b, 64), ">>": operator.rshift},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": operator.floordiv, "%": operator.mod},
]
_SPELLED_OUT = {"and": "&&", "or": "||", "not": "!", "true": "1", "false": "0"}
_UNKNOWN = "?"


class Macro(NamedTuple):
    body: Sequence[str]
    parameters: Sequence[str] | None = None


class Macros(Protocol):
    def is_defined(self, name: str) -> bool | None: ...
    def expansion(self, name: str) -> Macro | None: ...
    def has_include(self, header: str) -> bool | None: ...


def integer(text: str) -> int | None:
    found = re.fullmatch(r"(0[xX][0-9a-fA-F]+|\d{1,30})[uUlL]*", text.replace("'", ""))
    if not found:
        return None
    return (
        int(found[1], 8)
        if re.fullmatch("0[0-7]+", found[1])
        else int(found[1], 16 if "x" in text.lower() else 10)
    )


def _truth(value: bool | None) -> str:
    return _UNKNOWN if value is None else str(int(value))


def _take_arguments(waiting: list[str]) -> list[list[str]]:
    """Removes a parenthesised list from the end of `waiting`, which is in reverse order."""
    arguments: list[list[str]] = [[]]
    depth = 0
    while waiting:
        word = waiting.pop()
        depth += (word == "(") - (word == ")")
        if depth == 0:
            break
        if depth == 1 and word == ",":
            arguments.append([])
        elif depth > 1 or word != "(":
            arguments[-1].append(word)
    return arguments


def _expanded(words: Sequence[str], macros: Macros) -> list[str]:
    waiting, done = list(reversed(words)), list[str]()
    expansions = 0
    while waiting:
        word = waiting.pop()
        word = _SPELLED_OUT.get(word, word)
        if not word.isidentifier():
            doubled = word in ("<", ">") and done[-1:] == [word]
            done[len(done) - doubled :] = [word * 2 if doubled else word]
            continue
        macro = macros.expansion(word) if expansions < _MOST_EXPANSIONS else None
        called = waiting[-1:] == ["("] and not (macro and macro.parameters is None)
        arguments = _take_arguments(waiting) if called else []
        if word == "defined":
            name = "".join(arguments[0]) if called else waiting.pop() if waiting else ""
            done.append(_truth(macros.is_defined(name)))
        elif word == "__has_include" and called:
            done.append(_truth(macros.has_include("".join(arguments[0]).strip('<>"'))))
        elif macro:
            expansions += 1
            given = dict(zip(macro.parameters or (), arguments, strict=False))
            waiting += reversed([piece for part in macro.body for piece in given.get(part, [part])])
        else:
            done.append("0" if macros.is_defined(word) is False and not called else _UNKNOWN)
    return done


def _operand(waiting: list[str]) -> int | None:
    word = waiting.pop()
    if word == "(":
        inner = _binary(waiting, 0)
        if waiting.pop() != ")":
            raise ValueError(word)
        return inner
    if word in ("!", "-", "+", "~"):
        inner = _operand(waiting)
        return None if inner is None else {"!": int(not inner), "-": -inner, "+": inner, "~": ~inner}[word]
    return integer(word)


def _binary(waiting: list[str], level: int) -> int | None:
    if level == len(_OPERATORS):
        return _operand(waiting)
    left = _binary(waiting, level + 1)
    while waiting and waiting[-1] in _OPERATORS[level]:
        sign = waiting.pop()
        right = _binary(waiting, level + 1)
        if left is not None and right is not None:
            left = int(_OPERATORS[level][sign](left, right))
        elif sign == "&&":
            left = 0 if 0 in (left, right) else None
        else:
            left = 1 if sign == "||" and (left or right) else None
    return left


def evaluate(words: Sequence[str], macros: Macros) -> int | None:
    waiting = _expanded(words, macros)[::-1]
    try:
        value = _binary(waiting, 0)
    except (IndexError, ValueError, ArithmeticError, RecursionError):
        return None
    return None if waiting else value

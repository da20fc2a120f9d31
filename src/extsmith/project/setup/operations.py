"""Operators over values that may be unknown."""

from __future__ import annotations

import ast
import itertools
import operator
import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any

from packaging.version import Version

from extsmith.project.setup.values import (
    MAX_ITEMS,
    UNKNOWN,
    Jump,
    Maybe,
    OneOf,
    TooComplexError,
    Unknown,
    either,
    is_known,
    items_of,
    maybe,
    options_of,
    truth,
)

_MAX_COMBINATIONS = 16
WIDE_FIELD = re.compile(r"[%:][^%{}\s]*(\d{4}|\*|\{)")
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
}
_ORDER: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class TorchVersion(str):
    """torch.__version__, which from 1.10 on compares as a version does."""


def apply(
    function: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any] | None = None
) -> Any:
    """Calls a function with every combination of alternatives. An error gives UNKNOWN: the model may be at fault."""
    choices = [options_of(argument) for argument in arguments]
    combinations = list(itertools.islice(itertools.product(*choices), _MAX_COMBINATIONS + 1))
    if len(combinations) > _MAX_COMBINATIONS or not is_known(combinations) or not is_known(options):
        return UNKNOWN
    results = []
    for combination in combinations:
        try:
            results.append(bounded(function(*combination, **options or {})))
        except TooComplexError:
            raise
        except Jump:
            if len(combinations) == 1:
                raise
            return UNKNOWN
        except Exception:
            return UNKNOWN
    return either(*results)


def bounded(value: Any) -> Any:
    too_long = isinstance(value, str | list | tuple) and len(value) > MAX_ITEMS
    return UNKNOWN if too_long or (isinstance(value, int) and value.bit_length() > 128) else value


def text(value: Any) -> Any:
    """The result of str()."""
    if isinstance(value, Unknown) and not isinstance(value, OneOf):
        return Unknown(value.prefix)
    printable = (str, int, float, PurePosixPath, Version, type(None))
    return apply(lambda option: str(option) if isinstance(option, printable) else UNKNOWN, [value])


def concatenate(parts: Sequence[Any]) -> Any:
    whole = apply(lambda *strings: "".join(strings), parts)
    if whole is not UNKNOWN:
        return whole
    known = list(itertools.takewhile(lambda part: isinstance(part, str), parts))
    following = parts[len(known)] if len(known) < len(parts) else None
    return Unknown("".join([*known, following.prefix if isinstance(following, Unknown) else ""])[:1000])


def arithmetic(sign: ast.operator, left: Any, right: Any) -> Any:
    sides = [*options_of(left), *options_of(right)]
    if isinstance(sign, ast.Add):
        if any(isinstance(side, list) for side in sides):
            return bounded(items_of(left) + items_of(right))
        if any(isinstance(side, str) or (isinstance(side, Unknown) and side.prefix) for side in sides):
            return concatenate([left, right])
    if isinstance(sign, ast.Mult) and not all(isinstance(side, int | float) for side in sides):
        size = 1
        for side in sides:
            size *= max(
                1, side if isinstance(side, int) else len(side) if isinstance(side, str | list | tuple) else 1
            )
        if size > MAX_ITEMS:
            return UNKNOWN
    if isinstance(sign, ast.Mod) and any(
        isinstance(option, str) and WIDE_FIELD.search(option) for option in options_of(left)
    ):
        return UNKNOWN
    result = apply(_ARITHMETIC[type(sign)], [left, right]) if type(sign) in _ARITHMETIC else UNKNOWN
    return Unknown(left.partition("%")[0]) if result is UNKNOWN and isinstance(left, str) else result


def contains(container: Any, item: Any) -> Any:
    if isinstance(container, Unknown) or not is_known(item):
        return UNKNOWN
    if isinstance(container, str):
        return item in container if isinstance(item, str) else UNKNOWN
    if not isinstance(container, list | tuple | set | dict):
        return UNKNOWN
    if apply(lambda: item in container, []) is True:
        return True
    uncertain = (
        element.value if isinstance(element, Maybe) else element
        for element in container
        if not is_known(element)
    )
    return UNKNOWN if any(not is_known(element) or element == item for element in uncertain) else False


def _is(left: Any, right: Any) -> Any:
    if isinstance(left, Unknown) or isinstance(right, Unknown):
        return False if right is None and left.prefix else UNKNOWN
    singleton = any(side is None or isinstance(side, bool) for side in (left, right))
    return left is right if singleton or left is right else UNKNOWN


def _ordered(sign: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(left, TorchVersion) and not (isinstance(right, str) and not right[:1].isdigit()):
        right = ".".join(map(str, right)) if isinstance(right, tuple) else right
        left, right = Version(left), Version(str(right))
    return _ORDER[type(sign)](left, right)


def compare(sign: ast.cmpop, left: Any, right: Any) -> Any:
    if type(sign) in _ORDER:
        return apply(lambda a, b: _ordered(sign, a, b), [left, right])
    is_membership = isinstance(sign, ast.In | ast.NotIn)
    pairs = itertools.product(options_of(left), options_of(right))
    answer = truth(either(*(contains(b, a) if is_membership else _is(a, b) for a, b in pairs)))
    return UNKNOWN if answer is None else answer != isinstance(sign, ast.NotIn | ast.IsNot)


def entry(mapping: dict[Any, Any], key: Any, default: Any) -> Any:
    if contains(mapping, key) is True:
        return mapping[key]
    open_ended = [
        value
        for other, value in mapping.items()
        if isinstance(other, Maybe) and compare(ast.Eq(), other.value, key) is not False
    ]
    return either(default, *open_ended) if is_known(key) else UNKNOWN


def item_at(container: Any, key: Any) -> Any:
    if isinstance(container, OneOf):
        return either(*(item_at(option, key) for option in container.options))
    if isinstance(container, dict):
        if isinstance(key, OneOf):
            return either(*(item_at(container, option) for option in key.options))
        # The script would fail on a missing key, so only the entries that may exist count.
        present = [option for option in options_of(entry(container, key, Maybe)) if option is not Maybe]
        return either(*present) if present else UNKNOWN
    if isinstance(container, list | tuple) and not any(isinstance(item, Maybe) for item in container):
        return apply(container.__getitem__, [key])
    if isinstance(container, list) and key == slice(None):
        return list(container)
    return apply(operator.getitem, [container, key])


def store(container: Any, key: Any, value: Any, is_uncertain: bool) -> None:
    for target in options_of(container):
        unsure = is_uncertain or isinstance(container, OneOf)
        if isinstance(target, dict):
            if contains(target, key) is True:
                target[key] = either(target[key], value) if unsure else value
            else:
                target[key if isinstance(key, str | int) and not unsure else Maybe(key)] = value
        elif isinstance(target, list) and (
            unsure or not is_known(target) or apply(target.__setitem__, [key, value]) is UNKNOWN
        ):
            target[:] = [*map(maybe, target), Maybe(value)]

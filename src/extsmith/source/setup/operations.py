"""Operators, methods and built-in functions over values that may be unknown."""

from __future__ import annotations

import ast
import itertools
import operator
import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any

from packaging.version import Version

from extsmith.source.setup.values import (
    MOST_ITEMS,
    UNKNOWN,
    Flow,
    GaveUp,
    Maybe,
    Native,
    OneOf,
    Unknown,
    either,
    is_known,
    items_of,
    maybe,
    options_of,
    truth,
)

_MOST_COMBINATIONS = 16
_WIDE_FIELD = re.compile(r"[%:][^%{}\s]*(\d{4}|\*|\{)")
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
# What may be asked of Python's own objects. None of it reaches outside the object.
_PURE: dict[type, str] = {
    str: "lower upper strip lstrip rstrip split rsplit splitlines startswith endswith replace join find rfind index count"
    " isdigit isalpha isnumeric isspace partition rpartition removeprefix removesuffix title capitalize casefold",
    list: "index count",
    tuple: "index count",
    set: "union intersection difference issubset issuperset",
    PurePosixPath: "parent name stem suffix parts joinpath with_name with_suffix relative_to as_posix is_absolute match",
    Version: "major minor micro release base_version public local is_prerelease is_devrelease",
    re.Match: "group groups groupdict",
}


class TorchVersion(str):
    """torch.__version__, which from 1.10 on compares as a version does."""


class VersionInfo(tuple[int, ...]):
    """sys.version_info."""


def applied(
    function: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any] | None = None
) -> Any:
    """A failure is unknown: it may be the model's own."""
    choices = [options_of(argument) for argument in arguments]
    combinations = list(itertools.islice(itertools.product(*choices), _MOST_COMBINATIONS + 1))
    if len(combinations) > _MOST_COMBINATIONS or not is_known(combinations) or not is_known(options):
        return UNKNOWN
    results = []
    for combination in combinations:
        try:
            results.append(bounded(function(*combination, **options or {})))
        except GaveUp:
            raise
        except Flow:
            if len(combinations) == 1:
                raise
            return UNKNOWN
        except Exception:
            return UNKNOWN
    return either(*results)


def bounded(value: Any) -> Any:
    too_long = isinstance(value, str | list | tuple) and len(value) > MOST_ITEMS
    return UNKNOWN if too_long or (isinstance(value, int) and value.bit_length() > 128) else value


def text(value: Any) -> Any:
    """As str() gives it."""
    if isinstance(value, Unknown) and not isinstance(value, OneOf):
        return Unknown(value.prefix)
    printable = (str, int, float, PurePosixPath, Version, type(None))
    return applied(lambda each: str(each) if isinstance(each, printable) else UNKNOWN, [value])


def concatenated(parts: Sequence[Any]) -> Any:
    whole = applied(lambda *each: "".join(each), parts)
    if whole is not UNKNOWN:
        return whole
    known = list(itertools.takewhile(lambda part: isinstance(part, str), parts))
    following = parts[len(known)] if len(known) < len(parts) else None
    return Unknown("".join([*known, following.prefix if isinstance(following, Unknown) else ""])[:1000])


def _formatted(template: str, *arguments: Any, **named: Any) -> Any:
    values = [
        text(each) if not isinstance(each, int | float) else each for each in (*arguments, *named.values())
    ]
    if _WIDE_FIELD.search(template) or re.search(r"\{[^}:]*[.\[]", template):
        return UNKNOWN
    count = len(arguments)
    result = applied(
        lambda *each: template.format(*each[:count], **dict(zip(named, each[count:], strict=True))), values
    )
    return Unknown(template.partition("{")[0]) if result is UNKNOWN else result


def arithmetic(sign: ast.operator, left: Any, right: Any) -> Any:
    sides = [*options_of(left), *options_of(right)]
    if isinstance(sign, ast.Add):
        if any(isinstance(side, list) for side in sides):
            return bounded(items_of(left) + items_of(right))
        if any(isinstance(side, str) or (isinstance(side, Unknown) and side.prefix) for side in sides):
            return concatenated([left, right])
    if isinstance(sign, ast.Mult) and not all(isinstance(side, int | float) for side in sides):
        size = 1
        for side in sides:
            size *= max(
                1, side if isinstance(side, int) else len(side) if isinstance(side, str | list | tuple) else 1
            )
        if size > MOST_ITEMS:
            return UNKNOWN
    if isinstance(sign, ast.Mod) and any(
        isinstance(each, str) and _WIDE_FIELD.search(each) for each in options_of(left)
    ):
        return UNKNOWN
    result = applied(_ARITHMETIC[type(sign)], [left, right]) if type(sign) in _ARITHMETIC else UNKNOWN
    return Unknown(left.partition("%")[0]) if result is UNKNOWN and isinstance(left, str) else result


def _contains(container: Any, item: Any) -> Any:
    if isinstance(container, Unknown) or not is_known(item):
        return UNKNOWN
    if isinstance(container, str):
        return item in container if isinstance(item, str) else UNKNOWN
    if not isinstance(container, list | tuple | set | dict):
        return UNKNOWN
    if applied(lambda: item in container, []) is True:
        return True
    doubtful = (each.value if isinstance(each, Maybe) else each for each in container if not is_known(each))
    return UNKNOWN if any(not is_known(each) or each == item for each in doubtful) else False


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


def compared(sign: ast.cmpop, left: Any, right: Any) -> Any:
    if type(sign) in _ORDER:
        return applied(lambda a, b: _ordered(sign, a, b), [left, right])
    is_membership = isinstance(sign, ast.In | ast.NotIn)
    pairs = itertools.product(options_of(left), options_of(right))
    answer = truth(either(*(_contains(b, a) if is_membership else _is(a, b) for a, b in pairs)))
    return UNKNOWN if answer is None else answer != isinstance(sign, ast.NotIn | ast.IsNot)


def _entry(mapping: dict[Any, Any], key: Any, default: Any) -> Any:
    if _contains(mapping, key) is True:
        return mapping[key]
    open_ended = [
        value
        for other, value in mapping.items()
        if isinstance(other, Maybe) and compared(ast.Eq(), other.value, key) is not False
    ]
    return either(default, *open_ended) if is_known(key) else UNKNOWN


def item_at(container: Any, key: Any) -> Any:
    if isinstance(container, OneOf):
        return either(*(item_at(option, key) for option in container.options))
    if isinstance(container, dict):
        if isinstance(key, OneOf):
            return either(*(item_at(container, option) for option in key.options))
        # Were the key absent the script would fail, so only the entries that may be there count.
        present = [option for option in options_of(_entry(container, key, Maybe)) if option is not Maybe]
        return either(*present) if present else UNKNOWN
    if isinstance(container, list | tuple) and not any(isinstance(item, Maybe) for item in container):
        return applied(container.__getitem__, [key])
    if isinstance(container, list) and key == slice(None):
        return list(container)
    return applied(operator.getitem, [container, key])


def store(container: Any, key: Any, value: Any, doubt: bool) -> None:
    for each in options_of(container):
        unsure = doubt or isinstance(container, OneOf)
        if isinstance(each, dict):
            if _contains(each, key) is True:
                each[key] = either(each[key], value) if unsure else value
            else:
                each[key if isinstance(key, str | int) and not unsure else Maybe(key)] = value
        elif isinstance(each, list) and (
            unsure or not is_known(each) or applied(each.__setitem__, [key, value]) is UNKNOWN
        ):
            each[:] = [*map(maybe, each), Maybe(value)]


def _list_method(items: list[Any], name: str, doubt: Callable[[], bool]) -> Callable[..., Any] | None:
    def extend(more: Any) -> None:
        if len(items) > MOST_ITEMS:
            raise GaveUp
        items.extend(map(maybe, items_of(more)) if doubt() else items_of(more))

    def remove(item: Any) -> None:
        if item in items and not doubt():
            items.remove(item)
        else:
            items[:] = [maybe(each) if each == item or not is_known(item) else each for each in items]

    def pop(*position: Any) -> Any:
        if not doubt() and is_known([items, position]):
            return applied(items.pop, position)
        remove(UNKNOWN)
        return UNKNOWN

    def insert(position: Any, item: Any) -> None:
        items.insert(position if isinstance(position, int) else 0, maybe(item) if doubt() else item)

    methods: dict[str, Callable[..., Any]] = {
        "append": lambda item: extend([item]),
        "extend": extend,
        "insert": insert,
        "remove": remove,
        "pop": pop,
        "clear": lambda: remove(UNKNOWN) if doubt() else items.clear(),
        "copy": lambda: list(items),
        "sort": lambda **_: None,
        "reverse": items.reverse,
    }
    return methods.get(name)


def _dict_method(mapping: dict[Any, Any], name: str, doubt: Callable[[], bool]) -> Callable[..., Any] | None:
    def pairs(pick: Callable[[Any, Any], Any]) -> list[Any]:
        return [Maybe(pick(k.value, v)) if isinstance(k, Maybe) else pick(k, v) for k, v in mapping.items()]

    def update(other: Any = None, **named: Any) -> None:
        given = other if isinstance(other, dict) else {} if other is None else {Maybe(UNKNOWN): UNKNOWN}
        for key, value in {**given, **named}.items():
            store(
                mapping,
                key.value if isinstance(key, Maybe) else key,
                value,
                doubt() or isinstance(key, Maybe),
            )

    def setdefault(key: Any, default: Any = None) -> Any:
        store(mapping, key, _entry(mapping, key, default), doubt())
        return item_at(mapping, key)

    def pop(key: Any, default: Any = UNKNOWN) -> Any:
        value = _entry(mapping, key, default)
        if _contains(mapping, key) is True:
            removed = mapping.pop(key)
            mapping.update({Maybe(key): removed} if doubt() else {})
        return value

    methods: dict[str, Callable[..., Any]] = {
        "get": lambda key, default=None: _entry(mapping, key, default),
        "items": lambda: pairs(lambda key, value: (key, value)),
        "keys": lambda: pairs(lambda key, _: key),
        "values": lambda: pairs(lambda _, value: value),
        "copy": lambda: dict(mapping),
        "update": update,
        "setdefault": setdefault,
        "pop": pop,
    }
    return methods.get(name)


def _set_method(members: set[Any], name: str, doubt: Callable[[], bool]) -> Callable[..., Any] | None:
    def update(more: Any) -> None:
        members.update(
            each if isinstance(each, str | int | PurePosixPath) and not doubt() else maybe(each)
            for each in items_of(more)
        )

    def discard(item: Any) -> None:
        going = [each for each in members if each == item or not is_known(item)]
        members.difference_update(going)
        members.update(map(maybe, going) if doubt() or not is_known(item) else ())

    methods: dict[str, Callable[..., Any]] = {
        "add": lambda item: update([item]),
        "update": update,
        "discard": discard,
        "remove": discard,
    }
    return methods.get(name)


def member(value: Any, name: str, doubt: Callable[[], bool]) -> Any:
    """An attribute of one of Python's own objects."""
    method = None
    if isinstance(value, list):
        method = _list_method(value, name, doubt)
    elif isinstance(value, dict):
        method = _dict_method(value, name, doubt)
    elif isinstance(value, set):
        method = _set_method(value, name, doubt)
    elif isinstance(value, str) and name == "format":
        return Native(lambda *arguments, **named: _formatted(value, *arguments, **named), strict=False)
    elif isinstance(value, str) and name in ("decode", "encode"):
        return Native(lambda *_, **__: value)
    elif isinstance(value, str) and name in ("replace", "join"):
        return Native(lambda *arguments: _grown(value, name, arguments))
    elif isinstance(value, VersionInfo) and name in ("major", "minor"):
        return value[name == "minor"]
    elif isinstance(value, PurePosixPath) and name == "parents":
        return list(value.parents)
    if method:
        return Native(method, strict=False)
    if not any(isinstance(value, kind) and name in names.split() for kind, names in _PURE.items()):
        return UNKNOWN
    found = getattr(value, name)
    return UNKNOWN if not is_known(value) else Native(found) if callable(found) else found


def _grown(value: str, method: str, arguments: tuple[Any, ...]) -> Any:
    """Both can make a string as long as the product of two others."""
    pieces = (
        value.count(arguments[0]) * len(arguments[1])
        if method == "replace"
        else len(value) * len(arguments[0]) + sum(map(len, arguments[0]))
    )
    return UNKNOWN if pieces > MOST_ITEMS else getattr(value, method)(*arguments)

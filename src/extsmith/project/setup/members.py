"""The methods and attributes of Python's own objects, which may hold what is unknown."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from packaging.version import Version

from extsmith.project.setup.operations import WIDE_FIELD, applied, contains, entry, item_at, store, text
from extsmith.project.setup.values import (
    MAX_ITEMS,
    UNKNOWN,
    GaveUp,
    Maybe,
    Native,
    Unknown,
    is_known,
    items_of,
    maybe,
)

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


class VersionInfo(tuple[int, ...]):
    """sys.version_info."""


def _formatted(template: str, *arguments: Any, **named: Any) -> Any:
    values = [
        text(each) if not isinstance(each, int | float) else each for each in (*arguments, *named.values())
    ]
    if WIDE_FIELD.search(template) or re.search(r"\{[^}:]*[.\[]", template):
        return UNKNOWN
    count = len(arguments)
    result = applied(
        lambda *each: template.format(*each[:count], **dict(zip(named, each[count:], strict=True))), values
    )
    return Unknown(template.partition("{")[0]) if result is UNKNOWN else result


def _list_method(items: list[Any], name: str, doubt: Callable[[], bool]) -> Callable[..., Any] | None:
    def extend(more: Any) -> None:
        if len(items) > MAX_ITEMS:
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
        store(mapping, key, entry(mapping, key, default), doubt())
        return item_at(mapping, key)

    def pop(key: Any, default: Any = UNKNOWN) -> Any:
        value = entry(mapping, key, default)
        if contains(mapping, key) is True:
            removed = mapping.pop(key)
            mapping.update({Maybe(key): removed} if doubt() else {})
        return value

    methods: dict[str, Callable[..., Any]] = {
        "get": lambda key, default=None: entry(mapping, key, default),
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
    return UNKNOWN if pieces > MAX_ITEMS else getattr(value, method)(*arguments)

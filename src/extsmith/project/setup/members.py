"""The methods and attributes of built-in types, whose items may be unknown."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from packaging.version import Version

from extsmith.project.setup.operations import WIDE_FIELD, apply, contains, entry, item_at, store, text
from extsmith.project.setup.values import (
    MAX_ITEMS,
    UNKNOWN,
    Maybe,
    Native,
    TooComplexError,
    Unknown,
    is_known,
    items_of,
    maybe,
)

# The attributes that a script may use. None has a side effect.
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
        text(argument) if not isinstance(argument, int | float) else argument
        for argument in (*arguments, *named.values())
    ]
    if WIDE_FIELD.search(template) or re.search(r"\{[^}:]*[.\[]", template):
        return UNKNOWN
    count = len(arguments)
    result = apply(
        lambda *known: template.format(*known[:count], **dict(zip(named, known[count:], strict=True))), values
    )
    return Unknown(template.partition("{")[0]) if result is UNKNOWN else result


def _list_method(items: list[Any], name: str, uncertain: Callable[[], bool]) -> Callable[..., Any] | None:
    def extend(more: Any) -> None:
        if len(items) > MAX_ITEMS:
            raise TooComplexError
        items.extend(map(maybe, items_of(more)) if uncertain() else items_of(more))

    def remove(item: Any) -> None:
        if item in items and not uncertain():
            items.remove(item)
        else:
            items[:] = [maybe(other) if other == item or not is_known(item) else other for other in items]

    def pop(*position: Any) -> Any:
        if not uncertain() and is_known([items, position]):
            return apply(items.pop, position)
        remove(UNKNOWN)
        return UNKNOWN

    def insert(position: Any, item: Any) -> None:
        items.insert(position if isinstance(position, int) else 0, maybe(item) if uncertain() else item)

    methods: dict[str, Callable[..., Any]] = {
        "append": lambda item: extend([item]),
        "extend": extend,
        "insert": insert,
        "remove": remove,
        "pop": pop,
        "clear": lambda: remove(UNKNOWN) if uncertain() else items.clear(),
        "copy": lambda: list(items),
        "sort": lambda **_: None,
        "reverse": items.reverse,
    }
    return methods.get(name)


def _dict_method(
    mapping: dict[Any, Any], name: str, uncertain: Callable[[], bool]
) -> Callable[..., Any] | None:
    def pairs(pick: Callable[[Any, Any], Any]) -> list[Any]:
        return [Maybe(pick(k.value, v)) if isinstance(k, Maybe) else pick(k, v) for k, v in mapping.items()]

    def update(other: Any = None, **named: Any) -> None:
        given = other if isinstance(other, dict) else {} if other is None else {Maybe(UNKNOWN): UNKNOWN}
        for key, value in {**given, **named}.items():
            store(
                mapping,
                key.value if isinstance(key, Maybe) else key,
                value,
                uncertain() or isinstance(key, Maybe),
            )

    def setdefault(key: Any, default: Any = None) -> Any:
        store(mapping, key, entry(mapping, key, default), uncertain())
        return item_at(mapping, key)

    def pop(key: Any, default: Any = UNKNOWN) -> Any:
        value = entry(mapping, key, default)
        if contains(mapping, key) is True:
            removed = mapping.pop(key)
            mapping.update({Maybe(key): removed} if uncertain() else {})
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


def _set_method(members: set[Any], name: str, uncertain: Callable[[], bool]) -> Callable[..., Any] | None:
    def update(more: Any) -> None:
        members.update(
            item if isinstance(item, str | int | PurePosixPath) and not uncertain() else maybe(item)
            for item in items_of(more)
        )

    def discard(item: Any) -> None:
        going = [other for other in members if other == item or not is_known(item)]
        members.difference_update(going)
        members.update(map(maybe, going) if uncertain() or not is_known(item) else ())

    methods: dict[str, Callable[..., Any]] = {
        "add": lambda item: update([item]),
        "update": update,
        "discard": discard,
        "remove": discard,
    }
    return methods.get(name)


def member(value: Any, name: str, uncertain: Callable[[], bool]) -> Any:
    method = None
    if isinstance(value, list):
        method = _list_method(value, name, uncertain)
    elif isinstance(value, dict):
        method = _dict_method(value, name, uncertain)
    elif isinstance(value, set):
        method = _set_method(value, name, uncertain)
    elif isinstance(value, str) and name == "format":
        return Native(lambda *arguments, **named: _formatted(value, *arguments, **named), strict=False)
    elif isinstance(value, str) and name in ("decode", "encode"):
        return Native(lambda *_, **__: value)
    elif isinstance(value, str) and name in ("replace", "join"):
        return Native(lambda *arguments: _bounded_string_call(value, name, arguments))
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


def _bounded_string_call(value: str, method: str, arguments: tuple[Any, ...]) -> Any:
    """replace() and join() can return a string whose length is the product of two lengths."""
    pieces = (
        value.count(arguments[0]) * len(arguments[1])
        if method == "replace"
        else len(value) * len(arguments[0]) + sum(map(len, arguments[0]))
    )
    return UNKNOWN if pieces > MAX_ITEMS else getattr(value, method)(*arguments)

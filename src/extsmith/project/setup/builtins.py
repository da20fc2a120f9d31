"""Python's built-in functions, as far as build scripts use them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from extsmith.project.setup.operations import apply, text
from extsmith.project.setup.values import (
    MAX_ITEMS,
    UNKNOWN,
    Maybe,
    Native,
    Unknown,
    is_known,
    items_of,
    maybe,
    truth,
)

Call = Callable[..., Any]  # calls a value of the script with arguments


def _any(items: Any, wanted: bool) -> Any:
    """Whether some item's truth is `wanted`."""
    answers = [
        (truth(item.value), False) if isinstance(item, Maybe) else (truth(item), True)
        for item in items_of(items)
    ]
    if (wanted, True) in answers:
        return wanted
    return not wanted if all(answer is (not wanted) for answer, _ in answers) else UNKNOWN


def _sized(value: Any) -> Any:
    if isinstance(value, list | tuple | dict) and not any(isinstance(item, Maybe) for item in value):
        return len(value)
    return apply(len, [value])


def _set(items: Any = ()) -> Any:
    return {
        item if is_known(item) and not isinstance(item, list | dict | set) else maybe(item)
        for item in items_of(items)
    }


def _dict(given: Any = (), **named: Any) -> Any:
    known = given if isinstance(given, dict) else apply(dict, [given])
    return {**(known if isinstance(known, dict) else {Maybe(UNKNOWN): UNKNOWN}), **named}


def _range(*bounds: int) -> Any:
    return list(range(*bounds)) if len(range(*bounds)) <= MAX_ITEMS else UNKNOWN


def _numbered(items: Any, start: Any = 0) -> Any:
    listed = items_of(items)
    if not isinstance(start, int) or any(isinstance(item, Maybe) for item in listed):
        return [
            Maybe((UNKNOWN, item.value)) if isinstance(item, Maybe) else (UNKNOWN, item) for item in listed
        ]
    return list(enumerate(listed, start))


def _truth_value(value: Any = False) -> Any:
    return UNKNOWN if truth(value) is None else truth(value)


def builtins(call: Call) -> dict[str, Any]:
    def mapped(function: Any, items: Any) -> list[Any]:
        return [
            Maybe(call(function, item.value)) if isinstance(item, Maybe) else call(function, item)
            for item in items_of(items)
        ]

    def filtered(function: Any, items: Any) -> list[Any]:
        kept = []
        for item in items_of(items):
            value = item.value if isinstance(item, Maybe) else item
            passes = truth(value if function is None else call(function, value))
            kept += [] if passes is False else [item if passes else maybe(item)]
        return kept

    def in_order(items: Any, **options: Any) -> Any:
        result = UNKNOWN if "key" in options else apply(sorted, [items_of(items)], options)
        return result if isinstance(result, list) else items_of(items)

    def is_instance(value: Any, kind: Any) -> Any:
        kinds = [
            types.get(option)
            for option in (kind if isinstance(kind, tuple) else (kind,))
            if isinstance(option, Native)
        ]
        if isinstance(value, Unknown) or not kinds or None in kinds:
            return UNKNOWN
        return any(python_type and isinstance(value, python_type) for python_type in kinds)

    lenient: dict[str, Callable[..., Any]] = {
        "str": text,
        "bool": _truth_value,
        "list": lambda items=(): items_of(items),
        "tuple": lambda items=(): tuple(items_of(items)),
        "set": _set,
        "frozenset": _set,
        "dict": _dict,
        "len": _sized,
        "any": lambda items: _any(items, True),
        "all": lambda items: _any(items, False),
        "map": mapped,
        "filter": filtered,
        "sorted": in_order,
        "reversed": lambda items: items_of(items)[::-1],
        "enumerate": _numbered,
        "isinstance": is_instance,
        "print": lambda *_, **__: None,
    }
    strict: dict[str, Callable[..., Any]] = {
        "int": int,
        "float": float,
        "min": min,
        "max": max,
        "abs": abs,
        "range": _range,
        "zip": lambda *lists: list(zip(*lists, strict=False)),
        "sum": lambda items, start=0: (
            sum(items, start) if sum(len(i) for i in items if isinstance(i, list)) < MAX_ITEMS else UNKNOWN
        ),
    }
    found = {name: Native(run, strict=name in strict) for name, run in (lenient | strict).items()}
    types: dict[Native, type] = {
        found[kind.__name__]: kind for kind in (str, bool, list, tuple, dict, int, float)
    }
    return found

"""The values of an interpreted script. Strings, numbers and containers are Python's own."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

MAX_ITEMS = 200_000  # in one string or container
_MAX_OPTIONS = 8


class Unknown:
    """A value that cannot be determined. For a partly known string, `prefix` is its known start."""

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix


UNKNOWN = Unknown()


class OneOf(Unknown):
    def __init__(self, options: list[Any]) -> None:
        super().__init__()
        self.options = options


class External(Unknown):
    """A module from outside the project, or an attribute of one, identified by its dotted name."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name


@dataclass(frozen=True, eq=False)
class Maybe:
    """An item that a container may or may not hold."""

    value: Any


@dataclass(eq=False)
class Scope:
    file: str
    parent: Scope | None = None
    names: dict[str, Any] = field(default_factory=dict)
    shared: set[str] = field(default_factory=set)  # declared global or nonlocal


@dataclass(eq=False)
class ScriptFunction:
    node: ast.FunctionDef | ast.Lambda
    scope: Scope
    defaults: dict[str, Any]
    bound: tuple[Any, ...] = ()


@dataclass(eq=False)
class Class:
    node: ast.ClassDef
    bases: list[Any]
    names: dict[str, Any]


@dataclass(eq=False)
class Instance:
    kind: Class | str  # a string names a class that is modelled, such as "CUDAExtension"
    names: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Native:
    """A modelled function. A strict one is called only with known arguments; otherwise its result is unknown."""

    run: Callable[..., Any]
    strict: bool = True
    names: dict[str, Any] = field(default_factory=dict)  # its attributes, where it is a class


class Jump(Exception):
    """A return, break, continue or raise that leaves a block."""


class Return(Jump):
    def __init__(self, value: Any) -> None:
        self.value = value


class Break(Jump):
    pass


class Continue(Jump):
    pass


class Raised(Jump):
    def __init__(self, kind: str, message: Any = "", where: tuple[str, int] | None = None) -> None:
        self.kind, self.message, self.where = kind, message, where


class TooComplexError(Exception):
    """The script exceeds a limit on steps or size."""


def options_of(value: Any) -> list[Any]:
    return value.options if isinstance(value, OneOf) else [value]


def either(*values: Any) -> Any:
    options: list[Any] = []
    for value in (option for given in values for option in options_of(given)):
        simple = isinstance(value, str | int | float)
        if not any(
            value is other or (simple and type(other) is type(value) and other == value) for other in options
        ):
            options.append(value)
    return options[0] if len(options) == 1 else OneOf(options) if len(options) <= _MAX_OPTIONS else UNKNOWN


def is_known(value: Any, depth: int = 0) -> bool:
    if isinstance(value, Unknown | Maybe) or depth > 8:
        return False
    if isinstance(value, dict):
        value = [*value, *value.values()]
    return not isinstance(value, list | tuple | set) or all(is_known(item, depth + 1) for item in value)


def truth(value: Any) -> bool | None:
    if isinstance(value, Unknown):
        answers = (
            {truth(option) for option in value.options}
            if isinstance(value, OneOf)
            else {bool(value.prefix) or None}
        )
        return answers.pop() if len(answers) == 1 else None
    if (
        isinstance(value, list | tuple | set | dict)
        and value
        and all(isinstance(item, Maybe) for item in value)
    ):
        return None
    return bool(value)


def maybe(item: Any) -> Maybe:
    return item if isinstance(item, Maybe) else Maybe(item)


def items_of(value: Any) -> list[Any]:
    """The items that a loop would iterate over. Maybe(UNKNOWN) stands for any number of unknown items."""
    if isinstance(value, OneOf):
        lists = [items_of(option) for option in value.options if option is not None]
        firsts = (
            [item for item in lists[0] if isinstance(item, str)] if len(lists) == len(value.options) else []
        )
        common = [item for item in firsts if all(item in other for other in lists)]
        return [*common, *(maybe(item) for items in lists for item in items if item not in common)]
    if isinstance(value, Instance) and "lines" in value.names:
        return items_of(value.names["lines"])
    if isinstance(value, set):
        return sorted(value, key=repr)
    return list(value) if isinstance(value, list | tuple | dict | str) else [Maybe(UNKNOWN)]


def leaves(value: Any, sure: bool = True, depth: int = 0) -> Iterable[tuple[Any, bool]]:
    """The items of nested containers and alternatives, each with whether it is surely there."""
    if isinstance(value, Maybe):
        yield from leaves(value.value, False, depth)
    elif depth < 6 and isinstance(value, OneOf | list | tuple | set):
        lists = not isinstance(value, OneOf) or all(isinstance(option, list) for option in value.options)
        for item in items_of(value) if lists else map(maybe, options_of(value)):
            yield from leaves(item, sure, depth + 1)
    elif value is not None:
        yield value, sure

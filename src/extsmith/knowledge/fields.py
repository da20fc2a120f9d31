"""Checks the values of a TOML file that users write. A reader returns the value, or raises ValueError."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Mapping
from typing import Any

Reader = Callable[[Any], Any]


def read_text(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError(f"{value!r} is not a text in quotes")
    return value


def matching(pattern: str, what: str) -> Reader:
    def read(value: object) -> str:
        if not re.fullmatch(pattern, read_text(value), re.ASCII):
            raise ValueError(f"{value!r} is not {what}")
        return str(value)

    return read


def one_of(words: tuple[str, ...]) -> Reader:
    return matching("|".join(words), f"one of {', '.join(words)}")


read_name = matching(r"[A-Za-z0-9][\w.+-]*", "a name of ASCII letters, digits, dots and dashes")


def read_flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{value!r} is neither true nor false")
    return value


def read_amount(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 < value < 1e9:
        raise ValueError(f"{value!r} is not a positive number")
    return float(value)


def list_of(read: Reader) -> Reader:
    def read_all(value: object) -> tuple[Any, ...]:
        if not isinstance(value, list):
            raise ValueError("it must be a list, in [ ]")
        return tuple(map(read, value))

    return read_all


def read_table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{value!r} is not a table")
    return value


def parsed_by(parse: Callable[[str], object], what: str) -> Reader:
    def read(value: object) -> str:
        text = read_text(value)
        try:
            parse(text)
        except (ValueError, re.error):
            raise ValueError(f"{value!r} is not {what}") from None
        return text

    return read


def read_fields(value: object, readers: Mapping[str, Reader], *required: str) -> dict[str, Any]:
    fields = {}
    for written, entry in read_table(value).items():
        key = written.replace("-", "_")
        if key not in readers:
            close = difflib.get_close_matches(key, readers, n=1)
            hint = f"did you mean {close[0]}?" if close else f"there are {', '.join(readers)}"
            raise ValueError(f"there is no key {written!r}; {hint}")
        try:
            fields[key] = readers[key](entry)
        except ValueError as error:
            raise ValueError(f"{written}: {error}") from None
    for key in required:
        if key not in fields:
            raise ValueError(f"an entry has no {key}")
    return fields


def named_in_errors(read: Reader) -> Reader:
    """For one of several entries: an error starts with the entry's name."""

    def read_entry(value: object) -> Any:
        name = read_table(value).get("name")
        try:
            return read(value)
        except ValueError as error:
            raise ValueError(f"{name}: {error}" if name and isinstance(name, str) else str(error)) from None

    return read_entry

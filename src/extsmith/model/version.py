"""Versions of tools, as tuples of integers."""

from __future__ import annotations

import re

Version = tuple[int, ...]

_NUMBERS = re.compile(r"\d{1,9}(?:\.\d{1,9})*")


def find_version(text: str) -> Version | None:
    """The first dotted number in `text`: (2, 4, 1) for "2.4.1+cu121"."""
    found = _NUMBERS.search(text)
    return tuple(int(part) for part in found[0].split(".")) if found else None


def version(text: str) -> Version:
    """Like `find_version`, but raises ValueError if there is none."""
    found = find_version(text)
    if found is None:
        raise ValueError(f"no version in {text!r}")
    return found


def dotted(value: Version) -> str:
    return ".".join(map(str, value))


def below(value: Version, bound: Version) -> bool:
    """Whether `value` is surely before `bound`. Only the parts that both give count: 11 is not below 11.3."""
    shared = min(len(value), len(bound))
    return value[:shared] < bound[:shared]

"""Repairs of compiler flags: a C++ standard that is too old, and include folders that are not found."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from extsmith.cxx.arguments import parse_arguments, source_files

_STANDARD = re.compile(r"(?:(?<=c\+\+)|(?<=gnu\+\+))(?:98|03|0x|1[147yz]|2[036abc])\b")
_YEARS = {"98": -2, "0x": 11, "1y": 14, "1z": 17, "2a": 20, "2b": 23, "2c": 26}
_DEFAULT_STANDARD = 14  # what every compiler that torch accepts gives at least


def raise_standard(arguments: list[str], lowest: int, *, nvcc: bool) -> tuple[list[str], str | None]:
    """Returns the new arguments, and the standard that was too low, if one was."""
    given: list[str] = []

    def raised(found: re.Match[str]) -> str:
        given.append(found[0])
        return str(lowest) if _year(found[0]) < lowest else found[0]

    repaired: list[str] = []
    for name, value, words in parse_arguments(arguments):
        names_a_standard = name == "-std" or (name == "-Xcompiler" and "std=" in value)
        repaired += [_STANDARD.sub(raised, word) for word in words] if names_a_standard else words
    if not given and lowest > _DEFAULT_STANDARD:
        repaired.append(f"-std={'c' if nvcc else 'gnu'}++{lowest}")
    return repaired, given[-1] if given and _year(given[-1]) < lowest else None


def _year(spelling: str) -> int:
    return _YEARS.get(spelling) or int(spelling)


def resolve_relative_includes(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Returns the new arguments, and the -I folders that were made absolute.

    Old scripts name them relative to the project's folder, where the compiler ran before torch used ninja.
    """
    sources = [source for source in source_files(arguments) if os.path.isabs(source)]
    repaired: list[str] = []
    resolved = []
    for name, folder, words in parse_arguments(arguments):
        repaired += words
        if name == "-I" and folder and sources and not os.path.isabs(folder) and not os.path.exists(folder):
            candidates = (os.path.join(project, folder) for project in _projects_above(sources[0]))
            if found := next(filter(os.path.isdir, candidates), None):
                repaired[-1] = repaired[-1].removesuffix(folder) + os.path.normpath(found)
                resolved.append(folder)
    return repaired, resolved


def _projects_above(path: str) -> Iterator[str]:
    while path != (path := os.path.dirname(path)):
        if os.path.isfile(os.path.join(path, "setup.py")):
            yield path

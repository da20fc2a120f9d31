"""The map from the temporary folders of a build to the permanent ones that its result has to name.

The compiler wrapper applies it to macros and generated code, and pipeline/wheel/ to everything else.
"""

from __future__ import annotations

import filecmp
import fnmatch
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

MAP_VARIABLE = "EXTSMITH_PATH_MAP"
CODE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".h", ".hh", ".hpp", ".cuh", ".inl", ".inc")

# What a build leaves behind, and no program reads when it runs.
_INTERMEDIATES = (
    *("*.o", "*.a", "*.d", "build", "*.egg-info", "__pycache__", ".git"),
    *("*.ninja", ".ninja_*", "Makefile", "*.cmake", "CMakeCache.txt", "CMakeFiles"),
)
_PATH_END = re.compile(rb"[^\w.+-]|$")


def is_intermediate(name: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in _INTERMEDIATES)


class CopyPaths(NamedTuple):
    """A local folder is built at `root` + its own path. Methods take the user's paths, without the root."""

    root: str
    project: str

    def holds(self, path: str | Path) -> bool:
        """Whether a path, root included, leads to a file inside the copy and not through a link out of it."""
        return os.path.realpath(path).startswith(self.root + "/")

    def mentions(self, text: bytes, start: str = "/", *, rooted: bool = True) -> Iterator[tuple[int, str]]:
        """The offset and path of each path in the text that begins with `start`.

        A path may contain spaces only in the part that exists in the copy.
        """
        root = os.fsencode(self.root)
        before = re.escape(root) if rooted else b"(?<!%s)" % re.escape(root)
        pattern = rb"%s(?=(%s[^\0\n\r\"]{0,4000}))" % (before, re.escape(os.fsencode(start)))
        for found in re.finditer(pattern, text):
            ends = reversed([end.start() for end in _PATH_END.finditer(found[1])])
            known = next((end for end in ends if os.path.exists(root + found[1][:end])), 0)
            rest = re.split(rb"[^\w./+-]", found[1][known:], maxsplit=1)[0]
            yield found.start(), os.fsdecode(found[1][:known] + rest)

    def generated_part(self, path: str) -> str | None:
        """The path, or the new folder that it would be in, if the build has made it."""
        path = os.path.normpath(path)
        existing = next(
            str(other) for other in (path, *Path(path).parents) if os.path.exists(f"{self.root}{other}")
        )
        return (
            existing
            if self.is_generated(existing) and (existing == path or not os.path.exists(existing))
            else None
        )

    def is_generated(self, path: str) -> bool:
        """Whether the copy has something there that the user's folder lacks.

        The project's own folder and those above it never count, since every build leaves files in them.
        """
        copied = self.root + path
        if not os.path.exists(copied) or Path(self.project).is_relative_to(os.path.normpath(path)):
            return False
        if not os.path.exists(path):
            return True
        if os.path.islink(copied) or not self.holds(copied):
            return False
        if not os.path.isdir(copied):
            return os.access(path, os.R_OK) and not filecmp.cmp(copied, path)
        return any(map(self.is_generated, self.below(path)))

    def below(self, folder: str) -> list[str]:
        return [
            os.path.join(folder, name)
            for name in sorted(os.listdir(self.root + folder))
            if not is_intermediate(name)
        ]


class Replacement(NamedTuple):
    start: int
    old: str
    new: str | None
    path: str  # the whole path that starts with `old`. For the private copy it is the user's path
    is_in_copy: bool = False


class PathMap(NamedTuple):
    # Staged packages and tools. The value is None for what exists only in the cache.
    folders: dict[str, str | None]
    copy: CopyPaths | None = None

    @property
    def temporary(self) -> list[str]:
        return [*self.folders, *([f"{self.copy.root}/"] if self.copy else [])]

    def variables(self, top: Path, started_ns: int) -> dict[str, str]:
        """For the compiler wrapper. Files in `top` that changed after `started_ns` count as generated."""
        return {MAP_VARIABLE: json.dumps([self.folders, self.copy, str(top), started_ns])}

    def replacements(self, text: bytes) -> list[Replacement]:
        """In the order of the text. The longest folder that fits is used."""
        root = self.copy.root if self.copy else ""
        found = [
            Replacement(start, root, "", path, is_in_copy=True)
            for start, path in (self.copy.mentions(text) if self.copy else ())
        ]
        if folders := sorted(map(os.fsencode, self.folders), key=len, reverse=True):
            pattern = rb"(%s)(?![\w.+-])(?=([^\0\s\"']*))" % b"|".join(map(re.escape, folders))
            for match in re.finditer(pattern, text):
                old, rest = map(os.fsdecode, match.groups())
                found.append(Replacement(match.start(), old, self.folders[old], old + rest))
        return sorted(found, key=lambda replacement: replacement.start)


def replaced(text: bytes, replacements: Iterable[Replacement], *, same_size: bool = False) -> bytes:
    """In a binary a string's length may be compiled in, so there the new path is padded with leading slashes."""
    pieces, position = [], 0
    for start, old, new, *_ in replacements:
        size, value = len(os.fsencode(old)), os.fsencode(new or "")
        if new is not None and start >= position and (len(value) <= size or not same_size):
            pieces += [text[position:start], value.rjust(size * same_size, b"/")]
            position = start + size
    return b"".join([*pieces, text[position:]])

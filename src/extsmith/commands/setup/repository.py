"""Lists a repository's files, including those of submodules that are still empty in the user's checkout."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

from extsmith.fetch.folders import is_environment
from extsmith.knowledge.files import table
from extsmith.project.scripts import text_of

_IMPORTED = re.compile(
    r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import[ \t(]+([\w, ]*)|import[ \t]+([\w., ]+))", re.M
)


@cache
def pattern(section: str, name: str) -> re.Pattern[str]:
    """A pattern of repositories.toml."""
    return re.compile(table("repositories")[section][name], re.IGNORECASE)


def is_in(kind: str, folder: str) -> bool:
    """Whether the folder, or one above it, is of a kind that repositories.toml lists."""
    return any(map(pattern("folders", kind).fullmatch, folder.split("/"))) and folder != "."


def folder_of(path: str) -> str:
    return posixpath.dirname(path) or "."


def below(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


def contains(folder: str, path: str) -> bool:
    return folder in (".", path) or path.startswith(f"{folder}/")


@dataclass
class Repository:
    """Paths are relative to `root`, with forward slashes."""

    root: Path
    fetched: dict[str, Path] = field(default_factory=dict)  # empty submodules, and their temporary copies

    def locate(self, path: str) -> Path:
        """Where the file or folder can be read now."""
        for submodule, copy in self.fetched.items():
            if contains(submodule, path):
                return copy / posixpath.relpath(path, submodule)
        return self.root / path

    def text(self, path: str) -> str:
        return text_of(self.locate(path)) if self.is_file(path) else ""

    def is_file(self, path: str) -> bool:
        return os.path.isfile(self.locate(path))

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(self.locate(path))

    @cached_property
    def files(self) -> list[str]:
        found = [path for top in (".", *self.fetched) for path in self._walk(top)]
        return sorted(found, key=lambda path: (path.count("/"), path))

    def _walk(self, top: str) -> Iterator[str]:
        start, generated = self.locate(top), pattern("folders", "generated")
        for folder, children, names in os.walk(start):
            children[:] = [
                name
                for name in children
                if not generated.fullmatch(name) and not is_environment(os.path.join(folder, name))
            ]
            path = below(top, Path(folder).relative_to(start).as_posix())
            yield from (name if path == "." else f"{path}/{name}" for name in names)

    def named(self, names: re.Pattern[str]) -> list[str]:
        """The files with such a name, shallowest first."""
        return [path for path in self.files if names.fullmatch(path.rpartition("/")[2])]

    @cached_property
    def python_files(self) -> dict[str, str]:
        """The text of each Python file, except in tests, examples and build folders."""
        paths = (path for path in self.files if path.endswith(".py"))
        return {
            path: self.text(path)
            for path in paths
            if not is_in("examples", folder_of(path)) and not is_in("copies", folder_of(path))
        }

    @cached_property
    def imports(self) -> dict[str, set[str]]:
        """The modules that each Python file may import. `from a import b` gives a.b, and `from . import b` .b."""
        return {path: set(_imports_in(text)) for path, text in self.python_files.items()}

    @cached_property
    def imports_in_use(self) -> dict[str, set[str]]:
        """Those of the repository's own code, and of the vendored packages that it names."""
        own = {path: names for path, names in self.imports.items() if not is_in("vendored", folder_of(path))}
        words = {word for names in own.values() for name in names for word in name.split(".")}

        def is_named(path: str) -> bool:
            parts = path.split("/")
            return any(is_in("vendored", outer) and inner in words for outer, inner in pairwise(parts))

        return {path: names for path, names in self.imports.items() if path in own or is_named(path)}

    @cached_property
    def imported_packages(self) -> set[str]:
        """The top-level modules that the code imports, in lower case."""
        return {name.partition(".")[0].lower() for names in self.imports_in_use.values() for name in names}


def _imports_in(text: str) -> Iterator[str]:
    for parent, members, modules in _IMPORTED.findall(text):
        prefix = parent if not parent or parent.endswith(".") else f"{parent}."
        names = [entry.split()[0] for entry in (members or modules).split(",") if entry.strip()]
        yield from (prefix + name for name in names or [""])

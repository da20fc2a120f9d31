"""Finds a project's build scripts and reads them as text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

GPU_SUFFIXES = (".cu", ".hip")
SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", *GPU_SUFFIXES)
# Code in these folders is not the project's own extension.
SECONDARY_FOLDERS = re.compile(
    r"\..*|third[_-]?party|3rd_?party|extern(al)?s?|vendor(ed)?|deps|dependencies|submodules"
    r"|tests?|examples?|samples?|docs?|benchmarks?|tutorials?|build|dist|node_modules|site-packages",
    re.IGNORECASE,
)
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import[ \t]+([\w, ]*)|import[ \t]+([\w., ]+))", re.M)
_MAX_MODULES = 200
_MAX_BYTES = 1 << 20


def text_of(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            return stream.read(_MAX_BYTES).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    except OSError:
        return ""


def _without_comments(text: str) -> str:
    """For Python, CMake and make. Only whole lines are removed, since a string may contain #."""
    return re.sub(r"^[ \t]*#.*", "", text, flags=re.MULTILINE)


def files_below(top: Path, skipped_folders: re.Pattern[str] = SECONDARY_FOLDERS) -> Iterator[Path]:
    for folder, children, names in os.walk(top):
        children[:] = sorted(name for name in children if not skipped_folders.fullmatch(name))
        if "pyvenv.cfg" in names:
            children.clear()
        if "CMakeCache.txt" in names and "CMakeLists.txt" not in names and folder != str(top):
            children.clear()  # a CMake build folder, whose test sources are not the project's
            continue
        yield from (Path(folder, name) for name in sorted(names))


@dataclass(frozen=True)
class Scripts:
    python: str  # setup.py and the project's modules that it imports
    cmake: str
    make: str
    imports: frozenset[str]  # the top-level modules that those import from outside the project

    @property
    def text(self) -> str:
        return "\n".join((self.python, self.cmake, self.make))


def _module_file(name: str, importer: Path, project: Path) -> Path | None:
    dots = len(name) - len(name.lstrip("."))
    base = importer.parents[min(dots, len(importer.parents)) - 1] if dots else project
    path = base.joinpath(*filter(None, name.split(".")))
    return next((file for file in (path / "__init__.py", Path(f"{path}.py")) if os.path.isfile(file)), None)


def _python_scripts(project: Path) -> tuple[str, frozenset[str]]:
    texts: dict[Path, str] = {}
    outside: set[str] = set()
    waiting = [project / "setup.py"]
    while waiting and len(texts) < _MAX_MODULES:
        file = waiting.pop(0)
        if file in texts:
            continue
        texts[file] = _without_comments(text_of(file))
        for parent, members, modules in _IMPORT.findall(texts[file]):
            listed = [entry.split()[0] for entry in (members or modules).split(",") if entry.strip()]
            separator = "" if parent.endswith(".") else "."
            for name in [parent, *(parent + separator + member for member in listed)] if parent else listed:
                if local := _module_file(name, file, project):
                    waiting.append(local)
                elif (first := name.partition(".")[0]) and not _module_file(first, file, project):
                    outside.add(first)
    return "\n".join(texts.values()), frozenset(outside)


def read_scripts(project: Path, files: list[Path]) -> Scripts:
    def joined(names: str) -> str:
        return "\n".join(_without_comments(text_of(file)) for file in files if re.fullmatch(names, file.name))

    python, imports = _python_scripts(project)
    return Scripts(python, joined(r"CMakeLists\.txt|.*\.cmake"), joined(r"(GNU)?[Mm]akefile|.*\.mk"), imports)

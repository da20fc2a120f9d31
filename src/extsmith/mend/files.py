"""Lists the files of a tree that may be mended."""

from __future__ import annotations

import os
import posixpath
import re
from functools import cached_property
from pathlib import Path

from extsmith.model.source_tree import SourceTree
from extsmith.project.scripts import SOURCE_SUFFIXES, files_below, read_scripts
from extsmith.project.tree import FolderTree

SOURCES = tuple(suffix for suffix in SOURCE_SUFFIXES if suffix != ".hip")  # hipify generates those
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl")
_SKIPPED_FOLDERS = re.compile(r"\..*|node_modules|site-packages|__pycache__|CMakeFiles")
_NOT_SHIPPED = re.compile(r"tests?|examples?|samples?|docs?|benchmarks?|tutorials?|build|dist", re.IGNORECASE)
_SET_BY_A_SCRIPT = re.compile(r"""[-/]D ?(\w+)|\(\s*["']([A-Z]\w+)["']\s*,|\b([A-Z]\w+)=[A-Za-z]""")


def is_generated(name: str) -> bool:
    """Whether extsmith wrote the file."""
    return posixpath.basename(name).startswith("extsmith_")


class Files:
    """Names are POSIX paths below `top`."""

    def __init__(self, top: Path, project: Path, tree: SourceTree | None = None) -> None:
        self.top = top
        self.tree = tree or FolderTree(top)
        self.project = project
        self.all = [self.name_of(file) for file in files_below(top, _SKIPPED_FOLDERS)]
        self._project_files = list(files_below(project))
        self.scripts = read_scripts(project, self._project_files)

    def name_of(self, file: Path) -> str:
        return "/".join(file.parts[len(self.top.parts) :])  # much faster than relative_to

    @cached_property
    def macros(self) -> frozenset[str]:
        """The macros that the build scripts may define."""
        return frozenset(map("".join, _SET_BY_A_SCRIPT.findall(self.scripts.text)))

    @property
    def forbids_deprecated(self) -> bool:
        text = self.scripts.text
        strict = re.search(r"-Werror(=deprecated-declarations)?(?![\w=-])", text)
        return "C10_NODEPRECATED" in text or bool(
            strict and not re.search(r"-Wno-(error=)?deprecated-declarations", text)
        )

    def _own(self, *suffixes: str) -> list[str]:
        """The project's files outside vendored folders. A link stands for the file that it leads to."""
        files = (file for file in self._project_files if file.name.endswith(suffixes))
        real = (Path(os.path.realpath(file)) if file.is_symlink() else file for file in files)
        return list(dict.fromkeys(self.name_of(file) for file in real if file.is_relative_to(self.top)))

    def _shipped(self, name: str) -> bool:
        return not any(map(_NOT_SHIPPED.fullmatch, name.split("/")[:-1]))

    @cached_property
    def cxx(self) -> list[str]:
        """The project's own C++ files, and sources elsewhere that its scripts name."""
        words = set(re.findall(r"[\w.+-]+", self.scripts.text))
        searches = bool(re.search(r"glob|listdir|walk", self.scripts.text, re.IGNORECASE))

        def is_named(name: str) -> bool:
            folder, base = posixpath.split(name)
            by_folder = not folder or posixpath.basename(folder) in words
            return by_folder and (base in words or (searches and self._shipped(name)))

        named = (name for name in self.all if name.endswith(SOURCES) and is_named(name))
        return list(dict.fromkeys((*self._own(*SOURCES, *_HEADER_SUFFIXES), *named)))

    @cached_property
    def python(self) -> list[str]:
        """The project's own Python files, and all their subpackages except tests."""
        present = set(self.all)
        own = set(self._own(".py"))

        def in_own_package(name: str) -> bool:
            folder = posixpath.dirname(name)
            while f"{folder}/__init__.py" in present and not re.fullmatch(
                "tests?", posixpath.basename(folder)
            ):
                if f"{folder}/__init__.py" in own:
                    return True
                folder = posixpath.dirname(folder)
            return False

        return [name for name in self.all if name in own or (name.endswith(".py") and in_own_package(name))]

    @property
    def cython(self) -> list[str]:
        return self._own(".pyx", ".pxd", ".pxi")

    @cached_property
    def cmake(self) -> list[str]:
        """Includes vendored scripts, since add_subdirectory reads them."""
        lists = (
            name for name in self.all if re.search(r"(^|/)CMakeLists\.txt(\.in)?$|\.cmake(\.in)?$", name)
        )
        return [name for name in lists if self._shipped(name)]

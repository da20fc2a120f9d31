"""A source tree, wherever its files are kept. Paths are POSIX and relative to its top, which is ""."""

from __future__ import annotations

import codecs
import os
import posixpath
import stat
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal

Kind = Literal["file", "folder"]
MAX_FILE_BYTES = 16 << 20
_MAX_FILES = 200_000
_NEVER_SOURCE = (".git", "__pycache__", "node_modules", ".tox", ".nox")


def joined(*parts: str) -> str:
    path = posixpath.normpath(posixpath.join(*parts))
    return "" if path == "." else path


def is_outside(path: str) -> bool:
    return path == ".." or path.startswith(("/", "../"))


def decoded(content: bytes) -> str:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


class SourceTree(ABC):
    @abstractmethod
    def kind(self, path: str) -> Kind | None: ...

    @abstractmethod
    def names(self, folder: str) -> tuple[str, ...]:
        """Sorted, and empty for what is no folder."""

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """None for a file that is absent, unreadable or over MOST_FILE_BYTES."""

    @abstractmethod
    def identity(self, path: str) -> Hashable:
        """Equal only for files of equal content."""

    @abstractmethod
    def files(self) -> tuple[str, ...]: ...

    def text(self, path: str) -> str:
        return decoded(self.read(path) or b"")

    def named(self, name: str) -> tuple[str, ...]:
        """The files that have this name, in any folder."""
        return tuple(self._by_name.get(name, ()))

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self.files():
            found.setdefault(path.rpartition("/")[2], []).append(path)
        return found


class FolderTree(SourceTree):
    """`overlay` holds files that stand in for those on disk."""

    def __init__(self, top: Path, overlay: Mapping[str, bytes] | None = None) -> None:
        self._top = str(top)
        self._overlay = overlay or {}
        self._kinds: dict[str, Kind | None] = dict.fromkeys(self._overlay, "file")

    def kind(self, path: str) -> Kind | None:
        if path not in self._kinds:
            try:
                mode = os.stat(os.path.join(self._top, path)).st_mode
            except (OSError, ValueError):
                mode = 0
            self._kinds[path] = "file" if stat.S_ISREG(mode) else "folder" if stat.S_ISDIR(mode) else None
        return self._kinds[path]

    def names(self, folder: str) -> tuple[str, ...]:
        try:
            return tuple(
                sorted(name for name in os.listdir(os.path.join(self._top, folder)) if name != ".git")
            )
        except (OSError, ValueError):
            return ()

    def read(self, path: str) -> bytes | None:
        if path in self._overlay or self.kind(path) != "file":
            return self._overlay.get(path)
        try:
            with open(os.path.join(self._top, path), "rb") as stream:
                return stream.read() if os.fstat(stream.fileno()).st_size <= MAX_FILE_BYTES else None
        except OSError:
            return None

    def identity(self, path: str) -> Hashable:
        return self._overlay.get(path) or (self._top, path)

    def files(self) -> tuple[str, ...]:
        return self._files

    @cached_property
    def _files(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self._walk(), *self._overlay)))

    def _walk(self) -> Iterator[str]:
        count = 0
        for folder, children, names in os.walk(self._top):
            is_environment = folder != self._top and ("pyvenv.cfg" in names or "conda-meta" in children)
            if is_environment or count > _MAX_FILES:
                children.clear()
                continue
            children[:] = sorted(name for name in children if name not in _NEVER_SOURCE)
            prefix = os.path.relpath(folder, self._top).replace(os.sep, "/") + "/"
            count += len(names)
            yield from (prefix.removeprefix("./") + name for name in sorted(names))


class Watched(SourceTree):
    """Remembers what was asked of a tree, so that a result can be kept for another that answers alike."""

    def __init__(self, tree: SourceTree) -> None:
        self._tree = tree
        self._answers: dict[tuple[str, ...], object] = {}

    def holds_for(self, other: SourceTree) -> bool:
        return all(getattr(other, key[0])(*key[1:]) == answer for key, answer in self._answers.items())

    def kind(self, path: str) -> Kind | None:
        answer = self._answers["kind", path] = self._tree.kind(path)
        return answer

    def names(self, folder: str) -> tuple[str, ...]:
        answer = self._answers["names", folder] = self._tree.names(folder)
        return answer

    def read(self, path: str) -> bytes | None:
        self.identity(path)
        return self._tree.read(path)

    def identity(self, path: str) -> Hashable:
        answer = self._answers["identity", path] = self._tree.identity(path)
        return answer

    def files(self) -> tuple[str, ...]:
        answer = self._answers["files",] = self._tree.files()
        return answer

    def named(self, name: str) -> tuple[str, ...]:
        answer = self._answers["named", name] = self._tree.named(name)
        return answer

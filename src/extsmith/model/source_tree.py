"""A source tree, wherever its files are stored. Paths are POSIX and relative to its top, which is ""."""

from __future__ import annotations

import codecs
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Hashable
from functools import cached_property, lru_cache
from typing import Literal

Kind = Literal["file", "folder"]
MAX_FILE_BYTES = 16 << 20


@lru_cache(maxsize=8192)
def joined(*parts: str) -> str:
    path = posixpath.normpath(posixpath.join(*parts))
    return "" if path == "." else path


def is_outside(path: str) -> bool:
    return path == ".." or path.startswith(("/", "../"))


def _decoded(content: bytes) -> str:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


class SourceTree(ABC):
    @abstractmethod
    def kind(self, path: str) -> Kind | None: ...

    @abstractmethod
    def names(self, folder: str) -> tuple[str, ...]:
        """The sorted entries of a folder. Empty if the path is not a folder."""

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """None for a file that is absent, unreadable or over MAX_FILE_BYTES."""

    @abstractmethod
    def identity(self, path: str) -> Hashable:
        """Equal only for files of equal content."""

    @abstractmethod
    def files(self) -> tuple[str, ...]: ...

    def text(self, path: str) -> str:
        return _decoded(self.read(path) or b"")

    def named(self, name: str) -> tuple[str, ...]:
        """The files that have this name, in any folder."""
        return tuple(self._by_name.get(name, ()))

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self.files():
            found.setdefault(path.rpartition("/")[2], []).append(path)
        return found

"""Source trees on disk."""

from __future__ import annotations

import operator
import os
import stat
from collections.abc import Hashable, Iterator
from functools import cached_property
from pathlib import Path

from extsmith.model.source_tree import MAX_FILE_BYTES, Kind, SourceTree

_MAX_FILES = 200_000
_NEVER_SOURCE = (".git", "__pycache__", "node_modules", ".tox", ".nox")


class FolderTree(SourceTree):
    def __init__(self, top: Path) -> None:
        self._top = str(top)
        self._kinds: dict[str, Kind | None] = {}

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
        if self.kind(path) != "file":
            return None
        try:
            with open(os.path.join(self._top, path), "rb") as stream:
                return stream.read() if os.fstat(stream.fileno()).st_size <= MAX_FILE_BYTES else None
        except OSError:
            return None

    def identity(self, path: str) -> Hashable:
        return self._top, path

    def files(self) -> tuple[str, ...]:
        return self._files

    @cached_property
    def _files(self) -> tuple[str, ...]:
        return tuple(self._walk())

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


class RecordingTree(SourceTree):
    """Records the queries made to a tree, so that a result can be reused for a tree with the same answers."""

    def __init__(self, tree: SourceTree) -> None:
        self._tree = tree
        self._answers: dict[str, dict[str, object]] = {"identity": {}, "names": {}, "named": {}, "kind": {}}
        self._files: tuple[str, ...] | None = None

    def matches(self, other: SourceTree) -> bool:
        return all(
            all(map(operator.eq, map(getattr(other, method), answers), answers.values()))
            for method, answers in self._answers.items()
        ) and (self._files is None or self._files == other.files())

    def kind(self, path: str) -> Kind | None:
        answer = self._answers["kind"][path] = self._tree.kind(path)
        return answer

    def names(self, folder: str) -> tuple[str, ...]:
        answer = self._answers["names"][folder] = self._tree.names(folder)
        return answer

    def read(self, path: str) -> bytes | None:
        self.identity(path)
        return self._tree.read(path)

    def identity(self, path: str) -> Hashable:
        answer = self._answers["identity"][path] = self._tree.identity(path)
        return answer

    def files(self) -> tuple[str, ...]:
        self._files = self._tree.files()
        return self._files

    def named(self, name: str) -> tuple[str, ...]:
        answer = self._answers["named"][name] = self._tree.named(name)
        return answer

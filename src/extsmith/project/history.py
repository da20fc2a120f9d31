"""Reads the revisions of a git repository straight from its objects, with no checkout."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO

from extsmith.fetch.git import git
from extsmith.model.source_tree import MAX_FILE_BYTES, Kind, SourceTree, is_outside, joined
from extsmith.system.processes import started

_FOLDER, _SUBMODULE, _LINK = b"40000", b"160000", b"120000"
_MAX_LINKS = 8
_TreeEntry = tuple[bytes, bytes]  # mode and object id


@dataclass(frozen=True)
class HistoryCommit:
    id: str
    tree: str
    parents: tuple[str, ...]
    date: str
    subject: str


def commits(folder: Path, *selection: str) -> list[HistoryCommit]:
    answer = git(
        folder,
        "-c",
        "log.showSignature=false",
        "log",
        "--format=%H%x00%T%x00%P%x00%cs%x00%s",
        *selection,
        "--",
    )
    rows = (line.split("\0") for line in answer.output.split("\n") if answer.ok and line.count("\0") == 4)
    return [
        HistoryCommit(id, tree, tuple(parents.split()), date, subject)
        for id, tree, parents, date, subject in rows
    ]


class Objects:
    def __init__(self, requests: IO[bytes], answers: IO[bytes]) -> None:
        self._requests, self._answers = requests, answers
        self.entries = lru_cache(maxsize=2048)(self._entries)
        self.files = lru_cache(maxsize=2048)(self._files)

    def content(self, name: bytes) -> bytes | None:
        self._requests.write(name.hex().encode() + b"\n")
        self._requests.flush()
        heading = self._answers.readline().split()
        if len(heading) != 3:
            return None
        size = int(heading[2])
        if size <= MAX_FILE_BYTES:
            return self._answers.read(size + 1)[:-1]
        for done in range(0, size + 1, MAX_FILE_BYTES):
            self._answers.read(min(MAX_FILE_BYTES, size + 1 - done))
        return None

    def _entries(self, name: bytes) -> dict[str, _TreeEntry]:
        rows = re.findall(rb"(?s)(\d+) ([^\0]+)\0(.{%d})" % len(name), self.content(name) or b"")
        return {file.decode(errors="surrogateescape"): (mode, inner) for mode, file, inner in rows}

    def _files(self, name: bytes, prefix: str) -> tuple[str, ...]:
        found: list[str] = []
        for file, (mode, inner) in self.entries(name).items():
            found += (
                self.files(inner, f"{prefix}{file}/")
                if mode == _FOLDER
                else [prefix + file] * (mode != _SUBMODULE)
            )
        return tuple(found)


@contextmanager
def objects_of(folder: Path) -> Iterator[Objects]:
    variables = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")
    }
    # A partial clone would otherwise fetch each absent file, and write it into the repository.
    variables |= {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
    pipe = subprocess.PIPE
    with started(
        ["git", "cat-file", "--batch"],
        cwd=folder,
        env=variables,
        stdin=pipe,
        stdout=pipe,
        stderr=subprocess.DEVNULL,
    ) as process:
        assert process.stdin and process.stdout
        try:
            yield Objects(process.stdin, process.stdout)
        finally:
            process.communicate()


class GitTree(SourceTree):
    """A submodule is an empty folder."""

    def __init__(self, objects: Objects, commit: HistoryCommit) -> None:
        self._objects = objects
        self._found: dict[str, _TreeEntry | None] = {"": (_FOLDER, bytes.fromhex(commit.tree))}

    def _entry(self, path: str, links: int = 0) -> _TreeEntry | None:
        if path not in self._found:
            folder, _, name = path.rpartition("/")
            parent = None if is_outside(path) else self._entry(folder, links)
            entry = self._objects.entries(parent[1]).get(name) if parent and parent[0] == _FOLDER else None
            if entry and entry[0] == _LINK:
                target = os.fsdecode(self._objects.content(entry[1]) or b"")
                entry = self._entry(joined(folder, target), links + 1) if links < _MAX_LINKS else None
            self._found[path] = entry
        return self._found[path]

    def kind(self, path: str) -> Kind | None:
        entry = self._entry(path)
        return None if not entry else "folder" if entry[0] in (_FOLDER, _SUBMODULE) else "file"

    def names(self, folder: str) -> tuple[str, ...]:
        entry = self._entry(folder)
        return tuple(sorted(self._objects.entries(entry[1]))) if entry and entry[0] == _FOLDER else ()

    def read(self, path: str) -> bytes | None:
        entry = self._entry(path)
        return self._objects.content(entry[1]) if entry and self.kind(path) == "file" else None

    def identity(self, path: str) -> Hashable:
        return self._entry(path)

    def files(self) -> tuple[str, ...]:
        top = self._entry("")
        return self._objects.files(top[1], "") if top else ()

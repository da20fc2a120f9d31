"""A snapshot of a fetched source tree. It gives the tree's hash, records later patches and reapplies them."""

from __future__ import annotations

import difflib
import fnmatch
import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from extsmith.fetch.folders import is_cmake_output, is_environment
from extsmith.fetch.git import git
from extsmith.pipeline.lockfile.file import Patch
from extsmith.system.files import file_digest

_MAX_PATCHED_BYTES = 16 << 20
# Files that accumulate in a working folder and are not part of the project.
_CLUTTER = (".*", "*~", "*.egg-info", "__pycache__", "*.whl", "*.log", "*.lock", "*.lock.json", "*.o", "*.so")
# Left out of the hash and the patches of a folder. This list is part of the lock's format.
_GENERATED = ("__pycache__", ".tox", ".nox", ".*_cache", "node_modules", "*.cpython-*.so", "*.abi3.so")
_SIGNS_OF_A_BUILD = ("temp.*-*", "lib.*-*", "bdist.*", "CMakeCache.txt", "*/CMakeCache.txt")
_IS_SOURCE = re.compile(r"\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hip|inl|py|pyx|cmake)$")


def _is_generated(path: Path) -> bool:
    """`path` is in the user's folder, not in the copy."""
    if any(fnmatch.fnmatchcase(path.name, pattern) for pattern in _GENERATED):
        return True
    is_build = path.name in ("build", "_skbuild") and any(any(path.glob(sign)) for sign in _SIGNS_OF_A_BUILD)
    return os.path.isdir(path) and (is_build or is_environment(path) or is_cmake_output(path))


def _digests(top: Path, origin: Path | None) -> dict[str, str]:
    """The hash of each file. If `top` is a copy of `origin`, links that the copying made are followed."""

    def counts(path: Path) -> bool:
        return path.name != ".git" and not (origin and _is_generated(origin / path.relative_to(top)))

    def is_folder(path: Path) -> bool:
        return not path.is_symlink() or bool(origin and not (origin / path.relative_to(top)).is_symlink())

    found = {}
    for folder, children, names in os.walk(top, followlinks=True):
        children[:] = [name for name in children if counts(path := Path(folder, name)) and is_folder(path)]
        for path in filter(counts, (Path(folder, name) for name in names)):
            if path.is_file() and os.access(path, os.R_OK):
                found[path.relative_to(top).as_posix()] = file_digest(path)
    return found


def _project_files(top: Path, names: Iterable[str]) -> set[str]:
    """In a user's folder, the files that another checkout would have too."""
    if (top / ".git").exists() and shutil.which("git"):
        tracked = git(top, "ls-files", "-z", "--recurse-submodules").output.split("\0")
        new = git(top, "ls-files", "-z", "--others", "--exclude-standard").output.split("\0")
        if any(tracked):
            return {*tracked, *filter(_IS_SOURCE.search, new)}
    paths = list(map(PurePosixPath, names))
    outputs = {path.parent for path in paths if path.suffix == ".whl"} - {PurePosixPath()}
    return {
        str(path)
        for path in paths
        if (outputs.isdisjoint(path.parents) or _IS_SOURCE.search(path.name))
        and not any(fnmatch.filter(path.parts, pattern) for pattern in _CLUTTER)
    }


def _lines(path: Path) -> list[str]:
    text = path.read_bytes().decode(errors="surrogateescape") if path.is_file() else ""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _patched(lines: list[str], diff: tuple[str, ...]) -> bytes:
    result, taken = [], 0
    for line in diff:
        if hunk := re.match(r"@@ -(\d+)(,0)?\b", line):
            start = int(hunk[1]) - (not hunk[2])
            result += lines[taken:start]
            taken = start
        else:
            result += [] if line.startswith("-") else [line[1:]]
            taken += not line.startswith("+")
    return "".join(result + lines[taken:]).encode(errors="surrogateescape")


class Pristine:
    def __init__(self, top: Path, copy: Path | None, origin: Path | None = None) -> None:
        """Saves the files in `copy`, which is None for a tree that is built in place and so never patched."""
        self._top, self._copy, self._origin, self._files = top, copy, origin, _digests(top, origin)
        for name in self._files:
            if copy and (top / name).stat().st_size <= _MAX_PATCHED_BYTES:
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(top / name, copy / name)

    def digest(self, *, is_working_folder: bool, lock: Path | None) -> str:
        """`lock` is the lock file's path relative to the tree, which is left out of the hash."""
        names = (
            self._files.keys() & _project_files(self._top, self._files) if is_working_folder else self._files
        )
        listing = sorted((name, self._files[name]) for name in names if Path(name) != lock)
        return hashlib.sha256(ascii(listing).encode()).hexdigest()

    def _changed(self, top: Path) -> dict[str, str | None]:
        now = _digests(top, self._origin)
        return {
            name: now.get(name)
            for name in sorted({*now, *self._files})
            if now.get(name) != self._files.get(name)
        }

    def patches(self, top: Path) -> tuple[Patch, ...]:
        if not self._copy:
            return ()
        patches = []
        for name, digest in self._changed(top).items():
            diff = tuple(difflib.unified_diff(_lines(self._copy / name), _lines(top / name), n=2))
            patches.append(Patch(file=name, sha256=digest, diff=diff[2:]))
        return tuple(patches)

    def repatch(self, top: Path, patches: tuple[Patch, ...]) -> None:
        """Undoes all other changes, such as mends, and applies these. Raises ValueError if one does not apply."""
        if not self._copy:
            if patches:
                raise ValueError("it has patches, and an editable install leaves its source as it is")
            return
        undone = [Patch(file=name, sha256=self._files.get(name), diff=()) for name in self._changed(top)]
        for patch in (*undone, *patches):
            file, content = top / patch.file, _patched(_lines(self._copy / patch.file), patch.diff)
            fits = patch.sha256 in (None, hashlib.sha256(content).hexdigest())
            if not fits or not file.parent.resolve().is_relative_to(top.resolve()):
                raise ValueError(f"its patch of {patch.file} does not give the file that it recorded")
            if file.is_symlink() or not patch.sha256:
                file.unlink(missing_ok=True)
            if patch.sha256:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)

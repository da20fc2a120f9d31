"""Tells whether the headers behind a preamble, and the folders that were searched for them, are unchanged."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path, PurePath

_Status = tuple[int, int, int, int] | None
Stamps = dict[str, tuple[_Status, str]]  # each path's status, and a digest of its content


def _status(path: str) -> _Status:
    """With the change time, which `cp -p` and `touch -r` cannot set back."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino


def _digest(path: str) -> str:
    content = ascii(sorted(os.listdir(path))).encode() if os.path.isdir(path) else Path(path).read_bytes()
    return hashlib.sha1(content).hexdigest()


def _stamp(path: str) -> tuple[_Status, str]:
    status = _status(path)
    return status, _digest(path) if status else ""


def stamps_of(paths: Iterable[str]) -> Stamps:
    return {path: _stamp(path) for path in paths}


def refreshed(stamps: Stamps) -> Stamps | None:
    """None if any content has changed. A status alone changes when files are copied, as into a container."""
    again = stamps_of(path for path, (status, _) in stamps.items() if _status(path) != status)
    return stamps | again if all(digest == stamps[path][1] for path, (_, digest) in again.items()) else None


def folders_searched(roots: list[str], headers: Iterable[str], asked_for: Iterable[str]) -> set[str]:
    """Those in which a new file could hide one of the headers, or answer a `__has_include`.

    Below the roots only existing ones are needed, since a new folder changes the one that it is in.
    """
    own = {os.path.dirname(header) for header in headers}
    resolved = {os.path.realpath(root) + "/" for root in roots}
    names = {os.path.dirname(name) for name in asked_for}
    for folder in own:
        for path in {os.path.normpath(folder), os.path.realpath(folder)}:
            names.update(path[len(root) :] for root in resolved if path.startswith(root))
            names.update(os.path.relpath(path, root) for root in roots if path.startswith(f"{root}/"))
    below = {str(part) for name in names for part in (PurePath(name), *PurePath(name).parents)}
    return {*roots, *own, *filter(os.path.isdir, (f"{root}/{name}" for root in roots for name in below))}

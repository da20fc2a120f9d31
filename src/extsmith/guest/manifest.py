"""A manifest lists a folder's files with their checksums, to detect files that are missing or changed."""

import json
import os
import stat
import zlib
from contextlib import suppress
from typing import Any, List, Optional

MANIFEST = "extsmith-seal.json"
FORMAT = 1
_ALWAYS_READ_BYTES = 2 << 20  # in a larger folder, only the files whose time has changed are read
_SECOND = 10**9


def _checksum(path: str) -> int:
    value = 0
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            value = zlib.crc32(block, value)
    return value


def fingerprint(path: str) -> List[Any]:
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode):
        return [0, os.readlink(path) if stat.S_ISLNK(status.st_mode) else None]
    return [status.st_size, status.st_mode & stat.S_IXUSR, status.st_mtime_ns, _checksum(path)]


def _has_mtime(status: os.stat_result, time: int) -> bool:
    return status.st_mtime_ns in (time, time - time % _SECOND)  # container images keep whole seconds


def matches_fingerprint(path: str, earlier: List[Any], always_read: Optional[bool] = None) -> bool:
    """Compares a file with its `earlier` fingerprint, and updates the time in that fingerprint."""
    with suppress(OSError, TypeError, ValueError):
        if len(earlier) == 2:
            return fingerprint(path) == earlier
        (size, executable, time, checksum), status = earlier, os.lstat(path)
        if (status.st_size, status.st_mode & stat.S_IXUSR) != (size, executable):
            return False
        always_read = size <= _ALWAYS_READ_BYTES if always_read is None else always_read
        if _has_mtime(status, time):
            return not always_read or _checksum(path) == checksum
        earlier[2] = status.st_mtime_ns
        return bool(_checksum(path) == checksum)
    return False


def write_atomically(path: str, text: str) -> None:
    partial = "{}.{}".format(path, os.urandom(16).hex())
    try:
        with open(partial, "w", encoding="ascii") as file:
            file.write(text)
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.unlink(partial)


def write_manifest(folder: "os.PathLike[str] | str", name: str = MANIFEST, **more: object) -> None:
    """Call this after the folder is filled. `more` is stored in the manifest too."""
    contents, file = {}, os.path.join(folder, name)
    for parent, children, names in os.walk(folder):
        children[:] = [child for child in children if child != "__pycache__"]  # Python rewrites those
        links = [child for child in children if os.path.islink(os.path.join(parent, child))]
        for path in (os.path.join(parent, entry) for entry in names + links):
            if not path.startswith(file):
                contents[os.path.relpath(path, folder)] = fingerprint(path)
    write_atomically(file, json.dumps(dict(more, format=FORMAT, contents=contents)))


def is_whole(folder: "os.PathLike[str] | str", name: str = MANIFEST) -> bool:
    """A marker file from a release without manifests lists no files, and is accepted."""
    file = os.path.join(folder, name)
    with suppress(OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        with open(file, "rb") as stream:
            data = stream.read()
        document = json.loads(data.decode())
        contents = document.get("contents", {})
        is_small = sum(earlier[0] for earlier in contents.values()) <= _ALWAYS_READ_BYTES
        if document["format"] != FORMAT or not all(
            matches_fingerprint(os.path.join(folder, path), earlier, is_small)
            for path, earlier in contents.items()
        ):
            return False
        if contents and not is_small and json.dumps(document).encode() != data:
            with suppress(OSError):
                write_atomically(file, json.dumps(document))  # store the new times of a copied folder
        return True
    return False


def is_damaged(folder: "os.PathLike[str] | str") -> bool:
    """For entries that earlier releases stored without any marker file: a missing manifest is accepted."""
    return os.path.lexists(os.path.join(folder, MANIFEST)) and not is_whole(folder)

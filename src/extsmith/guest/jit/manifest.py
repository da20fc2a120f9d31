"""A seal lists a folder's files, so that a later reader can tell whether any is gone or changed."""

import json
import os
import stat
import uuid
import zlib
from contextlib import suppress
from typing import Any, Dict, List, Optional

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


def _has_its_time(status: os.stat_result, time: int) -> bool:
    return status.st_mtime_ns in (time, time - time % _SECOND)  # container images keep whole seconds


def is_as_it_was(path: str, earlier: List[Any], always_read: Optional[bool] = None) -> bool:
    """`earlier` is its fingerprint, whose time is brought up to date if only that has changed."""
    with suppress(OSError, TypeError, ValueError):
        if len(earlier) == 2:
            return fingerprint(path) == earlier
        (size, runs, time, checksum), status = earlier, os.lstat(path)
        if (status.st_size, status.st_mode & stat.S_IXUSR) != (size, runs):
            return False
        always_read = size <= _ALWAYS_READ_BYTES if always_read is None else always_read
        if _has_its_time(status, time):
            return not always_read or _checksum(path) == checksum
        earlier[2] = status.st_mtime_ns
        return bool(_checksum(path) == checksum)
    return False


def _write(path: str, document: Dict[str, Any]) -> None:
    partial = "{}.{}".format(path, uuid.uuid4().hex)
    try:
        with open(partial, "w", encoding="ascii") as file:
            file.write(json.dumps(document))
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.unlink(partial)


def write_manifest(folder: "os.PathLike[str] | str", name: str = MANIFEST, **more: object) -> None:
    """The last step of filling a folder. `more` goes into the seal too."""
    contents, file = {}, os.path.join(folder, name)
    for parent, children, names in os.walk(folder):
        children[:] = [child for child in children if child != "__pycache__"]  # Python rewrites those
        links = [child for child in children if os.path.islink(os.path.join(parent, child))]
        for path in (os.path.join(parent, each) for each in names + links):
            if not path.startswith(file):
                contents[os.path.relpath(path, folder)] = fingerprint(path)
    _write(file, dict(more, format=FORMAT, contents=contents))


def is_whole(folder: "os.PathLike[str] | str", name: str = MANIFEST) -> bool:
    """A mark of the same name from before there were seals, which lists nothing, is believed."""
    file = os.path.join(folder, name)
    with suppress(OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        with open(file, "rb") as stream:
            data = stream.read()
        document = json.loads(data.decode())
        contents = document.get("contents", {})
        is_small = sum(each[0] for each in contents.values()) <= _ALWAYS_READ_BYTES
        if document["format"] != FORMAT or not all(
            is_as_it_was(os.path.join(folder, path), each, is_small) for path, each in contents.items()
        ):
            return False
        if contents and not is_small and json.dumps(document).encode() != data:
            with suppress(OSError):
                _write(file, document)  # it was copied, and need not be read every time
        return True
    return False


def is_damaged(folder: "os.PathLike[str] | str") -> bool:
    """For the kinds of entry that had no mark before there were seals."""
    return os.path.lexists(os.path.join(folder, MANIFEST)) and not is_whole(folder)

"""flock(2) locks, which can be shared and which the kernel drops when their last holder dies."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def lock(file: Path, *, shared: bool = False, wait: bool = True) -> int:
    """Returns the descriptor that holds the lock. An exclusive holder may remove the file."""
    while True:
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        if sys.platform == "win32":  # only `check` runs on Windows, and its downloads are atomic
            return descriptor
        import fcntl

        try:
            fcntl.flock(
                descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
            )
            # If the file was removed while we waited, its lock excludes nobody.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), os.stat(file)):
                    return descriptor
        except BaseException as error:
            os.close(descriptor)
            if isinstance(error, OSError):
                error.filename = str(file)
            raise
        os.close(descriptor)


def try_lock(file: Path) -> int | None:
    try:
        return lock(file, wait=False)
    except BlockingIOError:
        return None


def lock_first_free(numbered: Callable[[int], Path], lock_file: Callable[[Path], Path]) -> tuple[Path, int]:
    """The first of a series of folders that no other process has locked, and the lock's descriptor."""
    folders = map(numbered, itertools.count())
    return next((folder, held) for folder in folders if (held := try_lock(lock_file(folder))) is not None)


@contextmanager
def locked(file: Path, waiting: Callable[[], None] = lambda: None) -> Iterator[int]:
    """`waiting` is called if another process holds the lock."""
    if (descriptor := try_lock(file)) is None:
        waiting()
        descriptor = lock(file)
    try:
        yield descriptor
    finally:
        os.close(descriptor)

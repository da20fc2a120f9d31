"""A temporary folder for a child's own files, which a killed compiler would otherwise leave behind."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from extsmith.guest.cache_layout import is_writable
from extsmith.system import host
from extsmith.system.files import remove
from extsmith.system.watchdog import Watchdog


def plain_temporary_folder() -> str:
    """nvcc puts TMPDIR into shell commands unquoted, so it must have no special characters."""
    usual = tempfile.gettempdir()
    safe = (
        folder for folder in (usual, *host.TEMPORARY_FOLDERS) if re.fullmatch(r"[\w./+-]+", folder, re.ASCII)
    )
    return next(filter(is_writable, safe), usual)


@contextmanager
def scratch_folder(after_kill: Callable[[Path], None] = remove) -> Iterator[Path]:
    """If this process is killed, a watchdog calls `after_kill` with the folder."""
    folder = Path(plain_temporary_folder(), f"extsmith-{os.urandom(6).hex()}")
    watchdog = Watchdog(after_kill, folder)
    try:
        folder.mkdir(mode=0o700)
        yield folder
    finally:
        with suppress(OSError):
            remove(folder)
        watchdog.dismiss()

"""Whether the cache's disk can be used, and where else the cache could go."""

from __future__ import annotations

import getpass
import os
import shlex
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

MOVING = "export EXTSMITH_CACHE_DIR="
ENOUGH_BYTES = 3 * 10**9  # a compiler, a toolkit and one build
_SCRATCH_VARIABLES = ("SCRATCH", "PSCRATCH", "WORK")  # as clusters set them


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))


def is_writable(folder: Path) -> bool:
    existing = _nearest_existing(folder)
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)


def free_bytes(folder: Path) -> int:
    try:
        return shutil.disk_usage(_nearest_existing(folder)).free
    except OSError:
        return 0


def moving_command(current: Path) -> str:
    return MOVING + shlex.quote(_better_place(current))


def _better_place(current: Path) -> str:
    user = "cache"
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    places = [(os.environ.get(name, ""), "extsmith") for name in _SCRATCH_VARIABLES]
    places += [(f"/scratch/{user}", "extsmith"), ("/var/tmp", f"extsmith-{user}")]
    with suppress(OSError):
        places += [(tempfile.gettempdir(), f"extsmith-{user}")]
    for parent, name in places:
        folder = Path(parent, name)
        is_other = os.path.isabs(parent) and os.path.isdir(parent) and not current.is_relative_to(folder)
        if is_other and is_writable(folder) and free_bytes(folder) >= ENOUGH_BYTES:
            return str(folder)
    return "/some/other/folder"

"""Keeps the cache under its size limit."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from extsmith.model.errors import UsageError
from extsmith.system.files import remove

VARIABLE = "EXTSMITH_CACHE_LIMIT"
DEFAULT = "30G"
_DAY = 24 * 3600
# Compiler wrappers and editable installs are never evicted: saved `env` output and installed packages use them.
_REBUILDABLE = ("logs", "wheels", "jit", "fast", "objects")
_DOWNLOADED = ("packages", "downloads", "environments", "tools")  # which an offline node cannot get again
# The order of eviction: the areas, and the days for which an entry must have been unused.
_ORDER = ((_REBUILDABLE, 1), (_DOWNLOADED, 30), (_REBUILDABLE, 0), (_DOWNLOADED, 0))
_SIZE_FILE = "extsmith-size"  # holds the limit, the measured size, then the bytes that each command added


def size_limit() -> int | None:
    text = os.environ.get(VARIABLE, "").strip() or DEFAULT
    if text.lower() in ("0", "none", "off"):
        return None
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([KMGT])(i?)B?", text, re.IGNORECASE | re.ASCII)
    if not found:
        summary = f"{VARIABLE}: {text!r} is not a size such as 500M or 30G, or none"
        raise UsageError(summary, code="setting-malformed")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** ("KMGT".index(found[2].upper()) + 1))


def is_time_to_measure(root: Path, limit: int, added: int) -> bool:
    """Measuring takes seconds, so it is done daily, for a new limit, or when additions may exceed it."""
    file = root / _SIZE_FILE
    with suppress(OSError, ValueError):
        measured_at = file.stat().st_mtime
        earlier_limit, size, *additions = map(int, file.read_bytes().split())
        growth = sum(additions) + added
        if earlier_limit != limit or not 0 <= time.time() - measured_at < _DAY:
            return True
        if added:
            note_growth(root, added)
        return size + growth > limit and growth > limit // 20
    return True


def note_growth(root: Path, added: int) -> None:
    """Keeps the file's modification time, which says when the cache was measured."""
    file = root / _SIZE_FILE
    measured_at = file.stat().st_mtime
    with file.open("ab") as stream:
        stream.write(b" %d" % added)
    os.utime(file, (measured_at, measured_at))


def record_size(root: Path, limit: int, size: int) -> None:
    remove(root / _SIZE_FILE)
    (root / _SIZE_FILE).write_bytes(b"%d %d" % (limit, size))


def eviction_order(entries_of: Callable[[str], list[Path]]) -> list[Path]:
    ranked: dict[Path, tuple[int, float]] = {}
    for rank, (areas, days) in enumerate(_ORDER):
        for entry in (entry for area in areas for entry in entries_of(area) if entry.name[0] != "."):
            with suppress(OSError):
                if (used := entry.lstat().st_mtime) < time.time() - days * _DAY or not days:
                    ranked.setdefault(entry, (rank, used))
    return sorted(ranked, key=ranked.__getitem__)

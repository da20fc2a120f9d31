"""Keeps the cache under its size limit."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from extsmith.model.errors import UsageError
from extsmith.store.files import size_of

VARIABLE = "EXTSMITH_CACHE_LIMIT"
DEFAULT = "30G"
_DAY = 24 * 3600
# The days that an entry is spared. An offline node cannot fetch again, so downloads go last. Kits and editable
# installs are never taken, since saved variables and installed packages name them, and ccache trims its own.
_SPARED_DAYS = {
    **dict.fromkeys(("logs", "wheels", "jit", "fast"), 1),
    **dict.fromkeys(("packages", "downloads", "environments", "tools"), 30),
}


def size_limit() -> int | None:
    text = os.environ.get(VARIABLE, "").strip() or DEFAULT
    if text.lower() in ("0", "none", "off"):
        return None
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([KMGT])(i?)B?", text, re.IGNORECASE | re.ASCII)
    if not found:
        summary = f"{VARIABLE}: {text!r} is not a size such as 500M or 30G, or none"
        raise UsageError(summary, code="setting-malformed")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** ("KMGT".index(found[2].upper()) + 1))


def is_time_to_measure(root: Path, limit: int) -> bool:
    """Measuring takes seconds, so it is done once a day, and when the limit has changed."""
    stamp = root / "measured"
    with suppress(OSError):
        if time.time() - stamp.stat().st_mtime < _DAY and stamp.read_bytes() == b"%d" % limit:
            return False
    stamp.write_bytes(b"%d" % limit)
    return True


def excess_entries(root: Path, limit: int) -> list[Path]:
    """Those that can be made again with no network first, and the least recently used first."""
    excess = size_of(root) - limit
    ranked = []
    for area, days in _SPARED_DAYS.items() if excess > 0 else ():
        for entry in (root / area).glob("[!.]*"):
            with suppress(OSError):
                if (used := entry.lstat().st_mtime) < time.time() - days * _DAY:
                    ranked.append((days, used, entry))
    chosen = []
    for *_, entry in sorted(ranked):
        if excess <= 0:
            break
        chosen.append(entry)
        excess -= size_of(entry)
    return chosen

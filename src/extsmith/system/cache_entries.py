"""Distinguishes extsmith's cache entries from other files in the cache folder."""

from __future__ import annotations

import re
import stat
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from extsmith.knowledge.files import table
from extsmith.system.files import is_abandoned


def is_own_entry(entry: Path) -> bool:
    if is_abandoned(entry) is not None:  # it has the name of a partial write
        return True
    with suppress(OSError, zlib.error):
        return any(_matches(entry, row) for row in table("cache_entries").get(entry.parent.name, ()))
    return False


def _matches(entry: Path, row: dict[str, Any]) -> bool:
    if not re.fullmatch(row["name"].replace("KEY", "[0-9a-f]{24}"), entry.name):
        return False
    mode = entry.lstat().st_mode
    if stat.S_ISLNK(mode) or row.get("mode") not in (None, mode & 0o777):
        return False
    if row.get("starts_with_name"):
        with entry.open("rb") as file:
            return zlib.decompressobj().decompress(file.read(1024)).startswith(entry.name.encode())
    if "holds" not in row:
        return True
    expected = (path for pattern in row["holds"] for path in entry.glob(pattern))
    return stat.S_ISDIR(mode) and (not any(entry.iterdir()) or any(expected))

"""Limits the number of inline objects, precompiled headers and prefixes that the fast compile keeps."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from extsmith.system.files import remove


def latest_first(folder: str | Path, pattern: str) -> list[Path]:
    """By modification time, which each use of an entry updates."""
    with suppress(OSError):  # another compile may be removing one
        return sorted(Path(folder).glob(pattern), key=os.path.getmtime, reverse=True)
    return []


def evict(folder: str | Path, pattern: str, keep: int) -> None:
    """Removes the least recently used matches, each with the other files whose names begin with its stem."""
    for oldest in latest_first(folder, pattern)[keep:]:
        for path in oldest.parent.glob(f"{oldest.stem}*"):
            with suppress(OSError):
                remove(path)

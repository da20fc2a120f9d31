"""Fills a folder with symbolic links. An existing entry is never replaced."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path


def link_missing(folder: Path, entries: Iterable[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for entry in entries:
        if not os.path.lexists(folder / entry.name) and not entry.name.startswith("__init__"):
            (folder / entry.name).symlink_to(entry)


def link_libraries(folder: Path, files: list[Path]) -> None:
    """Also links the unversioned names that -l looks for, which wheels lack."""
    link_missing(folder, files)
    for file in files:
        name = re.sub(r"\.so\..*", ".so", file.name)
        if not os.path.lexists(folder / name):
            (folder / name).symlink_to(file)

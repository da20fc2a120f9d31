"""What a kit tells the fast compile."""

from __future__ import annotations

from typing import NamedTuple

PREPARE_VARIABLE = "EXTSMITH_PREPARE"  # "all" includes what takes minutes


class FastSettings(NamedTuple):
    folder: str  # in the cache, for this torch and compiler
    torch: str
    library_folders: list[str]  # where torch, Python and the toolkit are installed
    cxx: str
    is_gcc: bool
    python_include: str
    host_flags: list[str]
    nvcc: str | None
    audit: bool


class ShortcutError(Exception):
    """The file has to be compiled plainly. The text says why."""


class FlagError(ShortcutError):
    """The reason is in the flags, so it says nothing about the file."""

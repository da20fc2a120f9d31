"""A reload is built as NAME_v1, NAME_v2 and so on. Sources that never use that name need no new object."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from extsmith.guest.inputs import Inputs
from extsmith.guest.jit.entries import CachedLibrary

_MACRO = "TORCH_EXTENSION_NAME"


def first_name(name: str) -> str:
    return re.sub(r"_v\d+$", "", name)


def fits_any_name(compiled: CachedLibrary, flags: list[str], text: str | None) -> bool:
    """True if no input of the object mentions the macro, apart from the flag that defines it."""
    if sum(_MACRO in part for part in (*flags, text or "")) > 1:
        return False
    files = Inputs(compiled.record["inputs"]).files()
    with suppress(OSError):
        return not any(_MACRO.encode() in Path(file).read_bytes() for file in files)
    return False

"""Reads the project notes: extsmith's own, then those in the config folder, then the file that a setting names."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from extsmith.knowledge.notes import included_notes, parse_notes
from extsmith.model.errors import UsageError
from extsmith.model.notes import Notes
from extsmith.system.settings import Settings
from extsmith.system.text import decode_text

MAX_BYTES = 1 << 20


@cache
def _parsed(data: bytes) -> Notes:
    if len(data) > MAX_BYTES:
        raise ValueError("the file is larger than 1 MB")
    text = decode_text(data, ["latin_1"])  # a file this short does not show its code page
    return parse_notes(text.replace("\r\n", "\n").replace("\r", "\n"))


def read_notes(file: Path) -> Notes:
    try:
        with file.open("rb") as stream:
            return _parsed(stream.read(MAX_BYTES + 1))
    except OSError as error:
        raise UsageError(f"the project notes {file} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        summary = f"the project notes {file} are not valid: {error}"
        raise UsageError(summary[:600], code="setting-malformed") from None


def load_notes(settings: Settings) -> Notes:
    import platformdirs

    files: list[Path] = []
    with suppress(RuntimeError):  # a container's user may have no home
        files += filter(os.path.exists, [platformdirs.user_config_path("extsmith") / "notes.toml"])
    files += [Path(os.path.expanduser(settings.notes))] if settings.notes else []
    return sum(map(read_notes, files), included_notes())

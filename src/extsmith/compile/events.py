"""How the wrappers and the build hook report to the command that started the build: a file of JSON lines."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

FOLDER_VARIABLE = "EXTSMITH_BUILD_STATE"
OBSERVE_FILE = "observe.json"  # exists in that folder if the build may be mended
REMOTE_VARIABLE = "EXTSMITH_TEAM"  # the folder of a command that has a shared cache or workers


def state_folder() -> Path | None:
    """None outside a build, as after `extsmith env`, and in a process that has outlived its build."""
    folder = os.environ.get(FOLDER_VARIABLE)
    return Path(folder) if folder and os.path.isfile(os.path.join(folder, "limit")) else None


def rejections_folder() -> Path | None:
    """The state folder, if the build wants to know what rejected compiles read."""
    folder = state_folder()
    return folder if folder and (folder / OBSERVE_FILE).exists() else None


def emit_event(**event: object) -> None:
    if folder := state_folder():
        with suppress(OSError), (folder / "events").open("a") as file:  # the compiler will report a full disk
            file.write(json.dumps(event) + "\n")


class EventReader:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "events"
        self._position = 0

    def new_events(self) -> list[dict[str, Any]]:
        events = []
        with suppress(FileNotFoundError), self._file.open("rb") as file:
            file.seek(self._position)
            for line in (line for line in file if line.endswith(b"\n")):
                self._position += len(line)
                with suppress(ValueError):  # the rest of a line that was cut short
                    events.append(json.loads(line))
        return events

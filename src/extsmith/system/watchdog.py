"""The cleanup watchdog: an idle process that runs watchdog_cleanup.py if this process is killed."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from extsmith.system import host

# The prefix of the marker of each child process: see orphans.py.
OWN_MARK = f"{os.getpid()}-{os.urandom(4).hex()}."
_START = (
    "import sys; sys.path.append(sys.argv.pop(1)); from extsmith.system.watchdog_cleanup import main; main()"
)


class Watchdog:
    def __init__(
        self, task: Callable[[Path], object] | None = None, *path: Path, detached: bool = False
    ) -> None:
        """`task` is called with the path, in a Python that has only the standard library.

        A `detached` watchdog is not our child, so it survives when our whole process tree is killed.
        """
        call = [task.__module__, task.__name__, *path] if task else []
        python = [sys.executable, "-I", "-S", "-c", _START, Path(__file__).parents[2]]
        cleanup = list(map(str, [*python, OWN_MARK, host.session_id(), *call]))
        reading, self._writing = os.pipe()  # if this process dies, the pipe closes without a line
        try:
            self._wait = host.start_watchdog(cleanup, reading, detached=detached)
        finally:
            os.close(reading)

    def dismiss(self) -> None:
        with suppress(OSError):
            os.write(self._writing, b"\n")
        os.close(self._writing)
        self._wait()

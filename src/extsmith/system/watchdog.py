"""The cleanup watchdog: an idle shell that runs watchdog_cleanup.py if this process is killed."""

from __future__ import annotations

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

# The prefix of the marker of each child process: see orphans.py.
OWN_MARK = f"{os.getpid()}-{os.urandom(4).hex()}."
_START = (
    "import sys; sys.path.append(sys.argv.pop(1)); from extsmith.system.watchdog_cleanup import main; main()"
)
_WAIT = 'read line || exec "$@"'  # if this process dies, the pipe closes without a line


class Watchdog:
    def __init__(self, *task: str | Path, detached: bool = False) -> None:
        """A `detached` watchdog is not our child, so it survives when our whole process tree is killed."""
        python = [sys.executable, "-I", "-S", "-c", _START, Path(__file__).parents[2]]
        script = f"exec 3<&0; ({_WAIT}) <&3 &" if detached else _WAIT
        cleanup = map(str, [*python, OWN_MARK, os.getsid(0), *task])
        reading, self._writing = os.pipe()
        try:
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", script, "extsmith-watchdog", *cleanup],
                stdin=reading,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        finally:
            os.close(reading)
        if detached:
            self._shell.wait()

    def dismiss(self) -> None:
        with suppress(BrokenPipeError):
            os.write(self._writing, b"\n")
        os.close(self._writing)
        self._shell.wait()

"""A guard is a sleeping shell that clears up after this process if it is killed: see aftermath.py."""

from __future__ import annotations

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

# Starts the mark of every child of this process.
OWN_MARK = f"{os.getpid()}-{os.urandom(4).hex()}."
_START = (
    "import sys; sys.path.append(sys.argv.pop(1)); from extsmith.system.watchdog_cleanup import main; main()"
)
_WAIT = 'read line || exec "$@"'  # its input ends with no line when we die


class Watchdog:
    def __init__(self, *task: str | Path, detached: bool = False) -> None:
        """One that is `detached` is not our child, and so outlives a kill of our whole tree of processes."""
        python = [sys.executable, "-I", "-S", "-c", _START, Path(__file__).parents[2]]
        script = f"exec 3<&0; ({_WAIT}) <&3 &" if detached else _WAIT
        reading, self._writing = os.pipe()
        try:
            self._shell = subprocess.Popen(
                [
                    "/bin/sh",
                    "-c",
                    script,
                    "extsmith-guard",
                    *map(str, [*python, OWN_MARK, os.getsid(0), *task]),
                ],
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

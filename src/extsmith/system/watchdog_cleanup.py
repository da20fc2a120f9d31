"""Run by the watchdog after extsmith has died: kills its child processes, then does one cleanup task."""

from __future__ import annotations

import sys
from importlib import import_module
from pathlib import Path

from extsmith.system.orphans import kill_marked


def main() -> None:
    mark, session, *task = sys.argv[1:]
    if sys.platform != "win32":  # there, they have ended with their job object
        kill_marked(mark, int(session))
    if task:
        module, function, path = task
        getattr(import_module(module), function)(Path(path))

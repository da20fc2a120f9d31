"""What a guard runs once its extsmith has died: it ends that one's children, then does its own task."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path

from extsmith.system.changes import take_back_unfinished
from extsmith.system.files import remove
from extsmith.system.orphans import end_marked

_TASKS: dict[str, Callable[[Path], object]] = {"remove": remove, "take-back": take_back_unfinished}


def main() -> None:
    mark, session, *task = sys.argv[1:]
    end_marked(mark, int(session))
    if task:
        _TASKS[task[0]](Path(task[1]))

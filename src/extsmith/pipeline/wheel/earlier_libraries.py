"""Takes back the libraries that a program such as `cmake --install` has copied during a failed editable build.

Such a program notes nothing in the journal, so the project's libraries are backed up first. The watchdog runs this
module too, so it needs only the standard library.
"""

from __future__ import annotations

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from extsmith.compile.in_place import is_copy_of_linked
from extsmith.fetch.folders import BIG_FILE_BYTES, is_environment
from extsmith.guest.in_place import NOT_IMPORTED, is_library_name
from extsmith.guest.journal import Journal, located
from extsmith.system.files import read_json, remove, write_json
from extsmith.system.transaction import Transaction, all_or_nothing
from extsmith.system.watchdog import Watchdog

MARKERS = "linked"  # in the build's permanent folder. See compile/in_place.py
_BACKUPS = "earlier-libraries"
_STATE = "state.json"
_LONGEST_COPY_NS = 60 * 10**9


def _change_times(project: str) -> dict[str, int]:
    found = {}
    for folder, children, names in os.walk(project):
        children[:] = [
            name
            for name in children
            if not NOT_IMPORTED.fullmatch(name) and not is_environment(os.path.join(folder, name))
        ]
        for file in (os.path.join(folder, name) for name in filter(is_library_name, names)):
            with suppress(FileNotFoundError):
                found[file] = os.lstat(file).st_ctime_ns
    return found


def _back_up(project: str, folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True)
    backups = Journal(str(folder))
    for file in _change_times(project):
        with suppress(PermissionError, FileNotFoundError):
            # A large one gets only a hard link, which is enough for `cmake --install`, `install` and `mv`.
            backups.note(file, in_place=os.lstat(file).st_size < BIG_FILE_BYTES)
    saved = {backup.name: backup.lstat().st_mtime_ns for backup in folder.iterdir()}
    write_json(folder / _STATE, {"project": project, "before": _change_times(project), "saved": saved})


def _restore(permanent: Path, *, is_late: bool) -> None:
    """`is_late` says that the user may have built the same code since, with another tool."""
    folder, markers = permanent / _BACKUPS, permanent / MARKERS
    if state := read_json(folder / _STATE):
        last_step = max(file.stat().st_mtime_ns for file in (folder / _STATE, *markers.glob("*")))
        latest, backups = last_step + _LONGEST_COPY_NS if is_late else math.inf, Journal(str(folder)).states
        copies = [
            Path(file)
            for file, time in _change_times(state["project"]).items()
            if time != state["before"].get(file)
            and os.lstat(file).st_mtime_ns <= latest
            and is_copy_of_linked(Path(file), markers)
        ]
        for file in copies:
            if name := backups.get(located(str(file))):
                backup = folder / name
                # A hard link is no backup if its file was written in place.
                if os.path.lexists(backup) and backup.lstat().st_mtime_ns == state["saved"].get(name):
                    remove(file)
                    shutil.move(backup, file)
            elif str(file) not in state["before"]:
                remove(file)
    remove(folder)


def journal_beside(permanent: Path) -> Path:
    return permanent.with_name(f"{permanent.name}-before")


def roll_back(permanent: Path, *, is_late: bool = False) -> None:
    """The journal's rollback comes first, since it restores a copy as it was before it was relinked."""
    if (permanent / _BACKUPS).exists():
        with all_or_nothing(journal_beside(permanent)):
            _restore(permanent, is_late=is_late)


@contextmanager
def changing_libraries(project: Path, permanent: Path) -> Iterator[Transaction]:
    """A transaction that also covers copied libraries. Call `roll_back` first, for a build that was killed."""
    watchdog = Watchdog(roll_back, permanent, detached=True)
    try:
        with all_or_nothing(journal_beside(permanent)) as change:
            change.journal.mkdir(mode=0o700)
            _back_up(str(project), permanent / _BACKUPS)
            yield change
            remove(permanent / _BACKUPS / _STATE)  # first, so that a kill cannot leave half of the backups
            remove(permanent / _BACKUPS)
    finally:
        roll_back(permanent)
        watchdog.dismiss()

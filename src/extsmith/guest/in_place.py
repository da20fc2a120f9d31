"""Notes in a journal each library that an editable build changes in the user's folder, just before it does."""

import atexit
import os
import re
from typing import Any

FOLDER_VARIABLE = "EXTSMITH_IN_PLACE"  # the project's real path
JOURNAL_VARIABLE = "EXTSMITH_IN_PLACE_JOURNAL"
NOT_IMPORTED = re.compile(r"\..*|build|_skbuild|node_modules")  # folders


def is_library_name(name: str) -> bool:
    return name.endswith(".so") or ".so." in name


def is_library_of_project(path: str) -> bool:
    """`path` is absolute, with no link among its folders."""
    project = os.path.join(os.environ[FOLDER_VARIABLE], "")
    *folders, name = path[len(project) :].split(os.sep)
    return (
        path.startswith(project) and is_library_name(name) and not any(map(NOT_IMPORTED.fullmatch, folders))
    )


def install(journal: Any) -> None:
    """In each Python of the build, where the module journal.py has another name and is passed in."""
    notes = journal.Journal(os.environ[JOURNAL_VARIABLE])
    earlier = len(notes.states)
    journal.watch(notes, is_library_of_project)
    atexit.register(lambda: len(notes.states) > earlier and notes.note())

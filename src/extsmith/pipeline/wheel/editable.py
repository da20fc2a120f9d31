"""An editable build writes its libraries into the user's folder. If it fails, the earlier ones come back.

The build's Pythons and its linker note each library in a journal before they write it. Whatever else changes in
the folder meanwhile, such as a model that another program exports, is left alone.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from extsmith.binary.elf import BuiltLibrary, is_library_name, read_library
from extsmith.compile.in_place import is_copy_of_linked
from extsmith.guest.in_place import FOLDER_VARIABLE, JOURNAL_VARIABLE, NOT_IMPORTED
from extsmith.guest.journal import Journal
from extsmith.project.scripts import files_below
from extsmith.system.changes import Transaction, all_or_nothing


def _libraries(project: Path) -> dict[Path, tuple[int, int]]:
    """With their times."""
    found = {}
    for file in files_below(project, NOT_IMPORTED):
        with suppress(FileNotFoundError):
            if is_library_name(file.name) and not file.is_symlink():
                found[file] = (file.stat().st_mtime_ns, file.stat().st_ctime_ns)
    return found


@dataclass(frozen=True)
class InPlace:
    project: Path
    before: dict[Path, tuple[int, int]]
    change: Transaction

    def built(self) -> list[BuiltLibrary]:
        """Call it when nothing of the build is writing."""
        self.change.note()
        journal = self.change.journal
        noted = Journal(str(journal)).states
        changed = (file for file, times in _libraries(self.project).items() if self.before.get(file) != times)
        own = (
            file for file in changed if os.path.realpath(file) in noted or is_copy_of_linked(file, journal)
        )
        return list(filter(None, map(read_library, own)))

    def note(self, file: Path) -> None:
        """Call it just before writing to the file."""
        self.change.note(file, in_place=True)


@contextmanager
def building_in_place(project: Path, journal: Path) -> Iterator[InPlace]:
    """The journal is a folder in the cache, and the caller is its only writer."""
    variables = {FOLDER_VARIABLE: os.path.realpath(project), JOURNAL_VARIABLE: str(journal)}
    with all_or_nothing(journal) as change:
        journal.mkdir(mode=0o700)
        os.environ.update(variables)
        try:
            yield InPlace(project, _libraries(project), change)
        finally:
            for name in variables:
                del os.environ[name]

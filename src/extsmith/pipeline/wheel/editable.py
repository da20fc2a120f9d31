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
from extsmith.pipeline.job import Job
from extsmith.pipeline.packages import SourcePackage
from extsmith.project.scripts import files_below
from extsmith.system.changes import Transaction, all_or_nothing
from extsmith.system.files import digest_of, remove


def _libraries(project: Path) -> dict[Path, tuple[int, int]]:
    """With their times."""
    found = {}
    for file in files_below(project, NOT_IMPORTED):
        with suppress(FileNotFoundError):
            if is_library_name(file.name) and not file.is_symlink():
                found[file] = (file.stat().st_mtime_ns, file.stat().st_ctime_ns)
    return found


@dataclass(frozen=True)
class InPlaceBuild:
    project: Path
    lasting_folder: Path  # in the cache, for what the next build of this project reuses
    before: dict[Path, tuple[int, int]]
    change: Transaction

    @property
    def variables(self) -> dict[str, str]:
        """These tell the build's Pythons and its linker where the journal is."""
        return {FOLDER_VARIABLE: os.path.realpath(self.project), JOURNAL_VARIABLE: str(self.change.journal)}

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
def building_in_place(job: Job, package: SourcePackage) -> Iterator[InPlaceBuild]:
    project = package.source.project
    lasting = job.cache.use("editable", digest_of([project, job.machine.python.prefix]))
    with job.cache.writing(
        lasting, lambda: job.progress.stage(f"waiting for another build of {package.name}")
    ):
        if job.settings.rebuild:
            remove(lasting)
        journal = job.cache.use("editable", f"{lasting.name}-before")
        with all_or_nothing(journal) as change:
            journal.mkdir(mode=0o700)
            yield InPlaceBuild(project, lasting, _libraries(project), change)

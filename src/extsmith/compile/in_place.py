"""Records what the linker writes during an editable build, so that it can be told from what others write."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from extsmith.binary.image import Image, UnreadableFileError
from extsmith.compile.commands import OUTPUT_OPTIONS, last_value
from extsmith.guest.in_place import JOURNAL_VARIABLE, is_library_name, is_library_of_project
from extsmith.guest.journal import Journal, located

_CONTENT = (".text", ".rodata", ".data", ".nv_fatbin", ".hip_fatbin")


def _mark_of(library: Path, journal: Path) -> Path | None:
    """Named after what stripping a library, or changing its search path, leaves the same."""
    digest = hashlib.sha256()
    with suppress(OSError, UnreadableFileError), Image(library) as image:
        for start, end in (image.sections.get(name, (0, 0)) for name in _CONTENT):
            digest.update(image.read(start, end - start))
        return journal / f"linked-{digest.hexdigest()}" if ".text" in image.sections else None
    return None


def is_copy_of_linked(library: Path, journal: Path) -> bool:
    """As `cp` or `cmake --install` makes of a library that was linked elsewhere."""
    return bool((mark := _mark_of(library, journal)) and mark.exists())


@contextmanager
def noting_link(arguments: list[str]) -> Iterator[None]:
    """Around a compiler's run. It does nothing unless that links a library."""
    journal, output = os.environ[JOURNAL_VARIABLE], last_value(arguments, OUTPUT_OPTIONS)
    library = located(output) if output and is_library_name(os.path.basename(output)) else None
    is_in_place = library and is_library_of_project(library)
    if library and is_in_place:
        Journal(journal).note(library, in_place=True)
    try:
        yield
    finally:
        if is_in_place:
            Journal(journal).note()
        if library and (mark := _mark_of(Path(library), Path(journal))):
            mark.touch()

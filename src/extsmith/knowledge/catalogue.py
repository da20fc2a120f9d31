"""Finds the noted project behind an import name, a library or a message."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from extsmith.model.notes import HiddenError, Note, Notes


def by_import(notes: Notes, module: str) -> list[Note]:
    """The entries of the projects that provide a module, such as `flash_attn.ops` or `awq_ext`."""
    top = module.partition(".")[0]
    return [
        note
        for note in notes.projects
        if any(fnmatchcase(top, name.partition(".")[0]) for name in (*note.imports, *note.libraries))
    ]


def by_library(notes: Notes, path: str) -> list[Note]:
    """The entries of the projects that have a library. `path` is from any system, and may be partial."""
    *folders, file = re.split(r"[/\\]", path)
    parts = [*folders, file.partition(".")[0]]

    def is_named(name: str) -> bool:
        return fnmatchcase(".".join(parts[-1 - name.count(".") :]), name)

    return [note for note in notes.projects if any(map(is_named, note.libraries))]


def by_message(notes: Notes, text: str) -> list[tuple[Note, HiddenError]]:
    """The projects that say in `text` that their library did not load, without saying why."""
    return [
        (note, hidden)
        for note in notes.projects
        for hidden in note.hidden_errors
        if re.search(hidden.message, text)
    ]

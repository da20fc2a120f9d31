"""The planned changes to a tree, and the old code that remains."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from extsmith.mend.patch import git_patch
from extsmith.model.errors import UsageError
from extsmith.model.mends import Mend, Unmended
from extsmith.system.files import replacing


@dataclass(frozen=True)
class Mending:
    changes: tuple[Mend, ...] = ()
    remaining: tuple[Unmended, ...] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)  # the new content, by path below the top
    originals: Mapping[str, bytes] = field(default_factory=dict)  # without the files that are added

    @cached_property
    def patch(self) -> bytes:
        return self.patch_from(Path(), Path())

    def patch_from(self, top: Path, base: Path) -> bytes:
        """For the tree at `top`, with paths that start from `base`."""
        return b"".join(
            git_patch((top / name).relative_to(base).as_posix(), self.originals.get(name), self.files[name])
            for name in sorted(self.files)
        )

    def of_files(self, names: Collection[str]) -> Mending:
        """The changes to these files alone."""
        return Mending(
            changes=tuple(change for change in self.changes if change.file in names),
            files={name: content for name, content in self.files.items() if name in names},
            originals={name: content for name, content in self.originals.items() if name in names},
        )

    def __or__(self, other: Mending) -> Mending:
        """The two plans must change different files."""
        return Mending(
            tuple(sorted((*self.changes, *other.changes))),
            (*self.remaining, *other.remaining),
            {**self.files, **other.files},
            {**self.originals, **other.originals},
        )

    @property
    def build_requirements(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(place.requirement for place in self.remaining if place.requirement))

    def apply(self, top: Path) -> None:
        """Writes every file or none. Each is replaced, so that no hard link to it changes."""
        for name in self.files:
            self._check_unchanged(top, name)
        written: list[str] = []
        try:
            for name, content in self.files.items():
                _write(top / name, content)
                written.append(name)
        except BaseException:
            for name in written:
                if name in self.originals:
                    _write(top / name, self.originals[name])
                else:
                    (top / name).unlink()
            raise

    def _check_unchanged(self, top: Path, name: str) -> None:
        file = top / name
        if name not in self.originals and os.path.lexists(file):
            raise UsageError(f"mending would replace {name}, which it cannot edit", "Rename that file")
        if name in self.originals and file.read_bytes() != self.originals[name]:
            raise UsageError(f"{name} was changed while it was being mended", "Run the command again")


def _write(file: Path, content: bytes) -> None:
    with replacing(file) as partial:
        partial.write_bytes(content)
        if file.exists():
            shutil.copymode(file, partial)

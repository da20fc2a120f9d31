"""The record in a repository's .extsmith folder: the files that `setup` changed, and what it built."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from extsmith.fetch.folders import top_of
from extsmith.fetch.gitmodules import is_inside
from extsmith.model.environment import Python
from extsmith.model.errors import UsageError
from extsmith.model.setup import RelaxedPin
from extsmith.system.files import file_digest, read_json, write_json

FOLDER = ".extsmith"
_FORMAT = 1


@dataclass(frozen=True)
class FileChange:
    """Each state is a digest, or "folder". The contents of patched and overwritten files are saved."""

    before: str | None  # None if it did not exist
    after: str
    is_patch: bool = False  # otherwise a build wrote it


def state_of(path: Path) -> str | None:
    if path.is_symlink():
        return hashlib.sha256(os.fsencode(os.readlink(path))).hexdigest()
    return "folder" if path.is_dir() else file_digest(path) if path.exists() else None


@dataclass
class Record:
    root: Path
    files: dict[str, FileChange] = field(default_factory=dict)
    built: dict[str, str] = field(default_factory=dict)  # the digest of each component's inputs
    installed: list[list[str]] = field(default_factory=list)  # each package's interpreter, name and source
    relaxed: dict[str, list[RelaxedPin]] = field(
        default_factory=dict
    )  # after conflicts, by the requirements' digest

    @property
    def file(self) -> Path:
        return self.root / FOLDER / "setup.json"

    @classmethod
    def read(cls, root: Path) -> Record:
        record = cls(root)
        if not os.path.lexists(record.file):
            return record
        stored = read_json(record.file) or {}
        try:
            if stored["format"] != _FORMAT:
                raise ValueError
            record.files = {path: FileChange(**change) for path, change in stored["files"].items()}
            record.built = dict(stored["built"])
            record.installed = [[python, name, url] for python, name, url in stored["installed"]]
            record.relaxed = {
                key: [RelaxedPin(**pin) for pin in pins] for key, pins in stored["relaxed"].items()
            }
            # The file may have come with the repository, so it must not lead anywhere else.
            states = (
                state for change in record.files.values() for state in (change.before or "0", change.after)
            )
            top = top_of(root) if any(path.startswith("..") for path in record.files) else root
            folders = {(root / path).parent / "file" for path in record.files}
            if not all(map(str.isalnum, states)) or not all(is_inside(path, top) for path in folders):
                raise ValueError
        except (ValueError, LookupError, TypeError, AttributeError):
            summary = f"{record.file} is damaged, or was written by a later release"
            raise UsageError(
                summary, f"Remove {record.file.parent}. Then --undo cannot restore your files"
            ) from None
        return record

    def add_installed(self, python: Python, names: Iterable[str], source: Path) -> None:
        entries = ([str(python.executable), name, source.as_uri()] for name in names)
        self.installed += [entry for entry in entries if entry not in self.installed]

    def saved(self, digest: str) -> Path:
        return self.root / FOLDER / "saved" / digest

    def save(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        self.saved(digest).parent.mkdir(parents=True, exist_ok=True)
        self.saved(digest).write_bytes(content)
        return digest

    def write(self) -> None:
        write_json(self.file, {"format": _FORMAT, **{k: v for k, v in asdict(self).items() if k != "root"}})
        (self.file.parent / ".gitignore").write_text("*\n")

"""The record in a repository's .extsmith folder: the files that `setup` changed, and what it built."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from extsmith.model.environment import Python
from extsmith.model.errors import UsageError
from extsmith.model.setup import RelaxedPin
from extsmith.pipeline.digests import keyed_digest
from extsmith.system.files import file_digest, read_json, remove, replacing, write_json

FOLDER = ".extsmith"
_FORMAT = 2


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
    built: dict[str, dict[str, Any]] = field(default_factory=dict)  # each component's key and inputs
    installed: list[list[str]] = field(default_factory=list)  # each package's interpreter, name and source
    relaxed: dict[str, list[RelaxedPin]] = field(
        default_factory=dict
    )  # after conflicts, by the requirements' digest
    is_foreign: bool = False  # whether the folder holds a record that is not trusted

    @property
    def file(self) -> Path:
        return self.root / FOLDER / "setup.json"

    @classmethod
    def read(cls, root: Path) -> Record:
        """A record may have come with the repository, so it is used only if it has this user's signature."""
        record = cls(root)
        for folder in (root / FOLDER, root / FOLDER / "saved"):
            if folder.is_symlink() or folder.is_file():
                raise UsageError(
                    f"{folder} is a link or a file, and `setup` needs a folder there", "Remove it"
                )
        stored = read_json(record.file) or {}
        is_signed = stored.pop("signature", None) == _signature(stored) and stored["format"] == _FORMAT
        # The inode stays the same when the folder is renamed.
        if not is_signed or (stored["root"] != str(root) and stored["inode"] != root.stat().st_ino):
            record.is_foreign = os.path.lexists(record.file)
            return record
        record.files = {path: FileChange(**change) for path, change in stored["files"].items()}
        record.built, record.installed = stored["built"], stored["installed"]
        record.relaxed = {key: [RelaxedPin(**pin) for pin in pins] for key, pins in stored["relaxed"].items()}
        return record

    def add_installed(self, python: Python, names: Iterable[str], source: Path) -> None:
        entries = ([str(python.executable), name, source.as_uri()] for name in names)
        self.installed += [entry for entry in entries if entry not in self.installed]

    def saved(self, digest: str) -> Path:
        return self.root / FOLDER / "saved" / digest

    def save(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        self.saved(digest).parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.saved(digest)) as partial:
            partial.write_bytes(content)
        return digest

    def write(self) -> None:
        if self.is_foreign and self.file.is_file():  # it may be the only index to someone's saved originals
            self.file.rename(self.file.with_name(f"setup-{file_digest(self.file)[:12]}.json"))
        document = asdict(self) | {
            "format": _FORMAT,
            "root": str(self.root),
            "inode": self.root.stat().st_ino,
        }
        del document["is_foreign"]
        write_json(self.file, document | {"signature": _signature(document)})
        if not os.path.lexists(ignored := self.file.with_name(".gitignore")):
            ignored.write_text("*\n")

    def delete(self) -> None:
        """Whatever else is in the folder stays."""
        folder = self.file.parent
        if not self.file.exists():
            return
        self.file.unlink()
        if not any(folder.glob("setup-*.json")):  # a foreign record needs its saved files
            remove(folder / "saved")
        if os.listdir(folder) == [".gitignore"]:
            remove(folder)


def _signature(document: dict[str, Any]) -> str:
    return keyed_digest(json.dumps(document, sort_keys=True))

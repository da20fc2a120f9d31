"""What tells one build of a tool from another."""

from __future__ import annotations

from pathlib import Path

from extsmith.model.environment import Program, Toolkit
from extsmith.pipeline.lockfile.file import LockedArchive
from extsmith.probe.discover import READY_FILE
from extsmith.system.files import read_json


def archives_in(prefix: Path) -> tuple[LockedArchive, ...]:
    records = [read_json(file) or {} for file in prefix.glob("conda-meta/*.json")]
    records = records or (read_json(prefix / READY_FILE) or {}).get("packages", [])
    found = (
        LockedArchive(file=each.get("fn") or each["file"], subdir=each.get("subdir"), sha256=each["sha256"])
        for each in records
        if each.get("sha256")
    )
    return tuple(sorted(found, key=lambda archive: archive.file))


def file_of(program: Program) -> Path:
    assert program.path
    return program.bin_dir / "nvcc" if isinstance(program, Toolkit) and program.bin_dir else program.path

"""Wheels that hold only metadata, with which pip can resolve dependencies."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from extsmith.binary.wheel import write_wheel
from extsmith.system.files import remove

_WHEEL_FILE = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_metadata_wheel(folder: Path, dist_info: str, fields: Iterable[tuple[str, str]]) -> Path:
    """`fields` are those of its METADATA file."""
    info = folder / "metadata" / dist_info
    remove(info.parent)
    info.mkdir(parents=True)
    (info / "METADATA").write_text("".join(f"{key}: {value}\n" for key, value in fields), encoding="utf-8")
    (info / "WHEEL").write_text(_WHEEL_FILE)
    path = folder / f"{info.stem}-py3-none-any.whl"
    write_wheel(info.parent, dist_info, path)
    return path

"""Writes wheels with the `wheel` library, which makes their RECORD. It is slow to import, so import this lazily."""

from __future__ import annotations

import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipInfo

from wheel.wheelfile import WheelFile  # type: ignore[import-untyped]

from extsmith.system.files import partial_prefix

FAST_COMPRESSION = 3


class _ReproducibleWheelFile(WheelFile):  # type: ignore[misc]
    """Gives generated members, such as RECORD, a fixed date. WheelFile itself also ignores `compresslevel`."""

    def writestr(self, member: str | ZipInfo, data: Any) -> None:
        if isinstance(member, str):
            copy = ZipInfo(member)
            copy.external_attr = (stat.S_IFREG | 0o644) << 16
        else:
            copy = ZipInfo(member.filename, member.date_time)
            copy.external_attr = member.external_attr
        copy._compresslevel = self.compresslevel  # type: ignore[attr-defined]
        super().writestr(copy, data, ZIP_DEFLATED)


@contextmanager
def writing_wheel(path: Path, dist_info: str, compression_level: int | None = None) -> Iterator[WheelFile]:
    """The wheel appears at `path` only when it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=partial_prefix()) as folder:
        # WheelFile insists on a valid name, and would guess the .dist-info folder from it.
        partial = Path(folder, "new-0-py3-none-any.whl")
        with _ReproducibleWheelFile(partial, "w") as wheel:
            wheel.record_path, wheel.compresslevel = f"{dist_info}/RECORD", compression_level
            yield wheel
        partial.replace(path)

"""Takes extsmith's wheels out of uv's cache, which does not tell one torch from another.

`uv cache clean` would wait for every other uv, and would remove the unpacked files that an install may link to.
The watchdog runs this module too, so it needs only the standard library.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path

from extsmith.guest.installers.uv_startup import HANDED_FILE
from extsmith.project.scripts import text_of
from extsmith.report.console import show_problem
from extsmith.system.files import remove


def _folders_with(wheel: str, cache: Path) -> Iterator[Path]:
    for bucket in cache.glob("sdists-v*"):
        for folder, folders, files in os.walk(bucket):
            if wheel in files:
                yield Path(folder)
            if "src" in folders and any(Path(folder).parent.glob("revision.*")):
                folders.remove("src")  # an unpacked source, which may be large


def remove_handed_wheels(scratch: Path) -> None:
    """Each line of the list has the folder that uv asked for a wheel in, which is in its cache, and the wheel's name."""
    for built_in, wheel in map(json.loads, text_of(scratch / HANDED_FILE).splitlines()):
        caches = (top.parent for top in Path(built_in).parents if top.name.startswith("builds-v"))
        try:
            for folder in (folder for cache in caches for folder in _folders_with(wheel, cache)):
                # The first is a link to the unpacked files.
                for name in (wheel.removesuffix(".whl"), wheel, "metadata.msgpack"):
                    remove(folder / name)
        except OSError as error:
            clean = f"uv cache clean {wheel.partition('-')[0]}"
            show_problem(
                f"warning: {wheel} stays in uv's cache: {error}. Before using another torch, run: {clean}"
            )


def clean_up_after_kill(scratch: Path) -> None:
    remove_handed_wheels(scratch)
    remove(scratch)

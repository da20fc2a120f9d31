"""Starts the process of one load, and watches its compilers."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

import extsmith
from extsmith.compile.events import FOLDER_VARIABLE, EventReader
from extsmith.compile.slots import Slots
from extsmith.guest.jit import handover
from extsmith.probe.resources import usable_cores
from extsmith.system.files import remove
from extsmith.system.processes import started
from programs import Program

Figures = dict[str, Any]


def _memory_below(pid: int) -> list[int]:
    sizes = []
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                sizes.append(child.memory_info().rss)
    return sizes


@dataclass(frozen=True)
class Runner:
    python: str
    folder: Path
    variables: dict[str, str]
    variables_of_peers: dict[str, str]
    limit: float

    def __post_init__(self) -> None:
        """The measured Python needs only torch: it sees these two packages, and the builder runs in ours."""
        (self.folder / "path").mkdir()
        for package in (Path(extsmith.__file__).parent, Path(__file__).parent):
            (self.folder / "path" / package.name).symlink_to(package.absolute())

    def _variables(self, loader: str, folder: Path, cache: Path) -> dict[str, str]:
        variables = {**os.environ, **self.variables}
        variables.pop("TORCH_EXTENSIONS_DIR", None)
        variables.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        variables["PYTHONPATH"] = os.pathsep.join(
            filter(None, (str(self.folder / "path"), os.environ.get("PYTHONPATH")))
        )
        if loader == "extsmith":
            return variables | {
                "EXTSMITH_CACHE_DIR": str(cache),
                handover.VARIABLE: handover.hand_down({}, [])[handover.VARIABLE],
                FOLDER_VARIABLE: str(folder / "state"),
            }
        return variables | {
            "PATH": os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)]),  # for ninja
            "TORCH_NO_COMPILER_WRAPPER": "1",
            "TORCH_EXTENSIONS_DIR": str(folder / "built"),
            "TVM_FFI_CACHE_DIR": str(self.folder / "tvm-ffi"),
            **self.variables_of_peers,
        }

    def load(
        self,
        loader: str,
        program: Program,
        cache: Path,
        salt: str | None = None,
        edit: str = "",
        calls: bool = True,
    ) -> Figures:
        """Of source never seen before, unless the salt of an earlier load is given. `edit` is a key of EDITS."""
        salt = salt or uuid.uuid4().hex
        folder = self.folder / salt
        remove(folder / "state")
        Slots(folder / "state").create(usable_cores())
        command = [self.python, "-m", "programs.measure", loader, program.group, program.name, salt, folder]
        command += [edit, "calls" * calls]
        variables, deadline = self._variables(loader, folder, cache), time.monotonic() + self.limit
        together = largest = 0
        with (
            (folder / "log").open("w") as log,
            started(command, env=variables, cwd=folder, stdout=log, stderr=log) as process,
        ):
            while process.returncode is None and time.monotonic() < deadline:
                sizes = _memory_below(process.pid)
                together, largest = max(together, sum(sizes)), max([largest, *sizes])
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1 if calls else 0.5)  # sampling many loads at once would slow them
        if process.returncode:
            ending = f"it ended with status {process.returncode}"
            return {"error": f"{(folder / 'log').read_text(errors='replace')[-3000:]}{ending}"}
        events = EventReader(folder / "state").new_events()
        return json.loads((folder / "figures.json").read_text()) | {
            "salt": salt,
            "peak_megabytes": together >> 20,
            "largest_process_megabytes": largest >> 20,
            "compiled": sum("compiled" in event for event in events),
            "fast": sum("fast" in event for event in events),
            "host_reused": sum("host_reused" in event for event in events),
            "host_renumbered": sum(bool(event.get("renumbered")) for event in events),
            "plain": [[Path(e["plain"]).name, e.get("why")] for e in events if "plain" in e],
        }

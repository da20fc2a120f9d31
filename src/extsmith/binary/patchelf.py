"""Changes the search path and the dependencies of an ELF file, with patchelf."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from pathlib import Path

from extsmith.model.cause import Fix
from extsmith.model.errors import BlockedError
from extsmith.system.processes import ask


def patchelf(file: Path, *change: str) -> None:
    folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable)]
    folders += [str(Path(entry, "bin")) for entry in sys.path]  # where `pip install --target` puts it
    folders += [os.path.normpath(f"{entry}/../../../bin") for entry in sys.path]  # a base environment's
    program = shutil.which("patchelf", path=os.pathsep.join([*folders, *os.get_exec_path()])) or "patchelf"
    file.chmod(file.stat().st_mode | 0o200)
    answer = ask([program, *change, file], timeout=600)
    if not answer.ok:
        summary = f"patchelf cannot set the search path of {file.name}: {answer.complaint}"
        raise BlockedError(
            "build-tool-missing", summary, Fix("Install extsmith again, with its dependencies")
        )

"""Finds or downloads sccache, and writes the two helper scripts that it runs."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

import extsmith
from extsmith.compile.remote.link import REMOTE_PROGRAM
from extsmith.compile.remote.store import WRAPPER, WRAPPER_NAME
from extsmith.model.environment import Environment
from extsmith.model.errors import BlockedError
from extsmith.model.toolchain import Download
from extsmith.pipeline.remote.server import ServerUnreachableError
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.files import digest_of, replacing, write_script
from extsmith.system.processes import ask
from extsmith.system.settings import Settings
from extsmith.toolchain.provision import NotOfferedError, Provisioner

_OLDEST = (0, 10)  # with a server on a Unix socket, and nvcc's own tools on the workers
_START = (
    "import sys; sys.path.append(sys.argv.pop(1)); from extsmith.compile.remote.workers import main; main()"
)


def _is_recent_enough(program: str) -> bool:
    found = re.match(r"sccache (\d+)\.(\d+)", ask([program, "--version"]).output)
    return bool(found and (int(found[1]), int(found[2])) >= _OLDEST)


def find_sccache(settings: Settings, cache: Cache, progress: Progress) -> str:
    for folder in () if settings.managed_tools else (*os.get_exec_path(), sysconfig.get_path("scripts")):
        if (program := shutil.which("sccache", path=folder)) and _is_recent_enough(program):
            return os.path.abspath(program)
    try:
        provisioner = Provisioner(Environment(), settings, cache, progress)
        return str(
            provisioner.fetch((Download(part="sccache", label="sccache"),))["sccache"] / "bin" / "sccache"
        )
    except (BlockedError, NotOfferedError) as error:
        oldest = ".".join(map(str, _OLDEST))
        raise ServerUnreachableError(f"there is no sccache {oldest} or later here: {error}") from None


def write_programs(cache: Cache) -> Path:
    """They go in the cache, because the temporary folder may be mounted noexec."""
    start = [sys.executable, "-I", "-S", "-c", _START, str(Path(extsmith.__file__).parent.parent)]
    scripts = {WRAPPER_NAME: WRAPPER, REMOTE_PROGRAM: f'#!/bin/sh\nexec {shlex.join(start)} "$@"\n'}
    folder = cache.use("kits", f"team-{digest_of(scripts)}")
    with cache.writing(folder):
        if not folder.exists():
            with replacing(folder) as partial:
                for name, script in scripts.items():
                    write_script(partial / name, script)
    return folder

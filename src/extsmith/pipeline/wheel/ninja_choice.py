"""Decides whether torch's BuildExtension compiles through ninja."""

from __future__ import annotations

import re
from pathlib import Path

from extsmith.pipeline.job import Job
from extsmith.system import host
from extsmith.toolchain.wrappers import has_own_ninja

FORCE_NINJA = "EXTSMITH_FORCE_NINJA"  # "1" or "0", for the retry of a build that fails without or with ninja
NINJA_MARKER = "ninja-was-hidden"  # in the state folder, written by guest/hook.py
_NINJA_FAILED = re.compile(r"^ninja: (build stopped|error)", re.MULTILINE)
# C1083 is a header that is not found.
_MSVC_REJECTS_SOURCE = re.compile(r"error C(?!1083)\d{4}|\(\d+\): error:")


def torch_sees_ninja(job: Job) -> bool:
    """As under pip, only if the user has ninja: torch's commands for it differ in flags, folder and compiler.

    On Windows nothing else compiles in parallel, so the first try has it.
    """
    forced = job.settings.environ.get(FORCE_NINJA, "1" if host.NAME == "windows" else "0")
    return forced != "0" or has_own_ninja(job.settings.environ)


def other_ninja_choice(job: Job, state: Path, log: Path | None) -> bool | None:
    """After a failed build: whether to try again with ninja or without it. None if neither can help."""
    if not log or has_own_ninja(job.settings.environ):
        return None
    if (state / NINJA_MARKER).exists():  # torch was told that there is none
        return True
    output = log.read_text(errors="replace") if host.NAME == "windows" else ""
    return False if _NINJA_FAILED.search(output) and not _MSVC_REJECTS_SOURCE.search(output) else None

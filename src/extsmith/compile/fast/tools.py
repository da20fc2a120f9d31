"""Runs the steps that take the time."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping

from extsmith.compile.events import REMOTE_VARIABLE


def run_step(
    command: list[str], variables: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    """On the workers, if there are any."""
    if REMOTE_VARIABLE not in os.environ:
        return subprocess.run(command, env=variables, stderr=subprocess.PIPE)
    from extsmith.compile.remote.workers import run_compile

    return run_compile(command, variables)

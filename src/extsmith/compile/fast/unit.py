"""The input of one file's fast compile, and how its steps are run."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from extsmith.compile.diagnostics import Completed
from extsmith.compile.events import REMOTE_VARIABLE
from extsmith.compile.fast.settings import FastSettings
from extsmith.cxx.arguments import option_values, source_files


class FastCompileInput(NamedTuple):
    compiler: str
    arguments: list[str]
    scratch: str
    settings: FastSettings
    without_prebuilt: bool = False  # use no inline object or precompiled header

    @property
    def source(self) -> str:
        return source_files(self.arguments)[0]

    @property
    def output(self) -> str:
        return option_values(self.arguments, "-o")[-1]


def run_step(command: list[str], variables: Mapping[str, str] | None = None) -> Completed:
    """Runs a slow step, on the workers if there are any."""
    if REMOTE_VARIABLE not in os.environ:
        return subprocess.run(command, env=variables, stderr=subprocess.PIPE)
    from extsmith.compile.remote.workers import run_compile

    return run_compile(command, variables)

"""Runs `setup.py develop`, as pip before 25.3 does, but with an editable wheel in place of its install step.

The project's own `develop` command runs, and the target environment changes only when that wheel is installed.
"""

import glob
import importlib
import os
import sys
from typing import Any, Dict


def build_editable(backend: Any, output: str, config: Dict[str, Any]) -> str:
    develop = importlib.import_module("setuptools.command.develop").develop

    def make_wheel(command: Any) -> None:
        editable_wheel = command.distribution.get_command_obj("editable_wheel")
        editable_wheel.dist_dir, editable_wheel.mode = output, config.get("editable_mode")
        command.run_command("editable_wheel")

    # Before setuptools 80, `run` calls this method, and projects override either.
    setattr(
        develop,
        "install_for_development" if hasattr(develop, "install_for_development") else "run",
        make_wheel,
    )
    develop.check_site_dir = lambda command: None  # it writes test files there
    sys.argv[1:] = ["develop", "--no-deps"]
    try:
        backend.run_setup()
    except SystemExit as stop:
        if stop.code:
            raise
    wheels = glob.glob(os.path.join(glob.escape(output), "*.whl"))
    # A project's command may never call setuptools' own.
    return os.path.basename(wheels[0]) if wheels else str(backend.build_editable(output, config or None))

"""Runs `setup.py develop`, as pip before 25.3 does, but with an editable wheel in place of its install step.

The project's own `develop` command runs, and the target environment changes only when that wheel is installed.
"""

import glob
import importlib
import os
import re
import sys
from typing import Any, Dict

_SCRIPT = """#!python
__file__ = {!a}
with open(__file__, "rb") as _source:
    _code = compile(_source.read(), __file__, "exec")
exec(_code)
"""


def _build_in_place(command: Any) -> None:
    """editable_wheel would build in temporary folders, but the package may use what is left in build/."""
    if command.distribution.has_c_libraries():
        command.run_command("build_clib")
    command.reinitialize_command("build_ext", inplace=1)
    command.run_command("build_ext")
    build = command.distribution.get_command_obj("build")
    build.sub_commands = [step for step in build.sub_commands if step[0] not in ("build_clib", "build_ext")]


def _run_scripts_from_source(distribution: Any) -> None:
    """editable_wheel would copy the Python files in `scripts=`, and edits would have no effect."""
    install_scripts = distribution.get_command_obj("install_scripts")
    copy_scripts = install_scripts.run

    def run() -> None:
        copy_scripts()
        for script in map(os.path.abspath, distribution.scripts or ()):
            with open(script, "rb") as source:
                is_python = script.endswith(".py") or re.match(rb"#!.*python", source.readline())
            if is_python:
                with open(os.path.join(install_scripts.install_dir, os.path.basename(script)), "w") as copy:
                    copy.write(_SCRIPT.format(script))

    install_scripts.run = run


def _make_importable(distribution: Any) -> None:
    """The rest of a project's command may import the package, which is not installed yet."""
    folder = os.path.abspath((distribution.package_dir or {}).get("", "."))
    sys.path.insert(0, folder)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), folder)))


def build_editable(backend: Any, output: str, config: Dict[str, Any]) -> str:
    develop = importlib.import_module("setuptools.command.develop").develop

    def make_wheel(command: Any) -> None:
        editable_wheel = command.distribution.get_command_obj("editable_wheel")
        editable_wheel.dist_dir, editable_wheel.mode = output, config.get("editable_mode")
        if editable_wheel.mode == "compat":  # from setuptools 80, `develop` itself runs editable_wheel
            _build_in_place(command)
            _run_scripts_from_source(command.distribution)
        command.run_command("editable_wheel")
        _make_importable(command.distribution)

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

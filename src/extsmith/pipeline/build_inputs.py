"""Collects what a command's builds read, so that `setup` can tell later whether they are still current.

Other commands have no `job.inputs`, and collect nothing.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from extsmith.compile.recording import recorded_inputs
from extsmith.guest.inputs import LISTING, Inputs
from extsmith.pipeline.job import Job
from extsmith.toolchain.wrappers import Wrappers

_COMPILER_NAMES = ("cc", "c++", "gcc", "g++", "nvcc", "hipcc")
_CMAKE_CHECK = re.compile(r"/CMakeFiles/(CMakeTmp|CMakeScratch|\d+\.\d+[^/]*)/")


def add_inputs(job: Job, inputs: Inputs) -> None:
    """Leaves out temporary files, and the state of site-packages, which the install itself changes.

    Programs other than compilers make a wheel's record unsure. For `setup`, program_reads.py covers them.
    """
    if job.inputs is None:
        return
    cache = (f"{job.cache.root}/", f"{job.cache.root.resolve()}/")
    sites = tuple(f"{site}/" for site in job.machine.python.site_dirs)

    def if_permanent(path: str) -> str | None:
        state = inputs.state_of(path)
        if path.startswith(cache):  # the wrappers' folder has links to the toolkit
            path = os.path.realpath(path)
        is_temporary = path.startswith(cache) or (state and not os.path.exists(path))
        is_about_packages = path.startswith(sites) and (not state or state.startswith(LISTING))
        return None if is_temporary or is_about_packages else path

    permanent = inputs.moved(if_permanent)
    permanent.unsure = None
    job.inputs.update(permanent)


def add_compiles(job: Job, state: Path) -> None:
    """What one command of the build wrote is no input of the build."""
    if job.inputs is None:
        return
    records = list(recorded_inputs(state))
    outputs = {output for output, _ in records}

    def unless_output(path: str) -> str | None:
        return None if path.endswith((".o", ".so", ".a")) and os.path.realpath(path) in outputs else path

    for output, inputs in records:
        if _CMAKE_CHECK.search(output):
            continue
        add_inputs(job, inputs.moved(unless_output))
        if inputs.unsure and os.path.exists(output):  # a command that failed has left nothing
            job.inputs.unsure = inputs.unsure


def add_compilers(job: Job, wrappers: Wrappers | None) -> None:
    """Those that were used, and the places on PATH where another one would be found."""
    if not wrappers or job.inputs is None:
        return
    toolchain, inputs = wrappers.toolchain, Inputs()
    for program in (toolchain.compiler, toolchain.c_compiler, toolchain.gpu_compiler):
        if program and program.path:
            inputs.add_file(str(program.path), linked=True)
    for folder in filter(os.path.isabs, os.get_exec_path(job.settings.environ)):
        for name in _COMPILER_NAMES:
            inputs.add_search(os.path.join(folder, name))
    add_inputs(job, inputs)

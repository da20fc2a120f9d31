"""Runs a CMake build or a compile script in the repository, with the toolchain that `install` would use."""

from __future__ import annotations

import os
import re
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from extsmith.binary.library import libraries_in
from extsmith.compile.events import FOLDER_VARIABLE
from extsmith.compile.path_map import PathMap
from extsmith.compile.recording import CachingOptions
from extsmith.compile.slots import Slots
from extsmith.fetch.folders import is_environment
from extsmith.model.needs import Needs
from extsmith.model.setup import Component
from extsmith.pipeline.build_inputs import add_compilers, add_compiles
from extsmith.pipeline.build_log import CompileCounter, diagnose_log, run_logged
from extsmith.pipeline.job import Job
from extsmith.pipeline.program_reads import recording_programs
from extsmith.pipeline.retry import RetryPolicy
from extsmith.pipeline.wheel.gpus import without_gpu_compilers
from extsmith.pipeline.wheel.relink import Relinker
from extsmith.project.reader import read_project
from extsmith.project.scripts import text_of
from extsmith.system.files import remove
from extsmith.system.processes import Command
from extsmith.toolchain.gpu_variables import shell_variables

_REQUIRES_CUDA = re.compile(r"find_package\s*\(\s*(Torch|CUDA[^)]*REQUIRED)", re.IGNORECASE)


def build_natively(job: Job, root: Path, component: Component) -> None:
    folder = root / component.path
    policy = RetryPolicy(job, job.with_gpu_needs(_needs(folder, component)), job.jobs)
    started = time.time_ns() - 10**9  # file times lag behind the clock
    while True:
        log = job.new_log(component.name or folder.name)
        job.progress.stage(f"compiling {component.name or folder.name}")
        with job.cache.work_folder() as state:
            variables, counter = _variables(job, policy, state), CompileCounter(state, job.progress)
            commands = _commands(job, root, component, policy.wrappers.cuda_home if policy.wrappers else None)
            run = partial(run_logged, log=log, progress=job.progress, cwd=folder, counter=counter)
            with recording_programs(job, policy.wrappers, state, root, None, is_python=False) as logging:
                is_built = all(run(command, variables=variables | logging) for command in commands)
            if is_built:
                _relink(job, policy, root, root / (component.build_folder or component.path), started)
                add_compiles(job, state)
                add_compilers(job, policy.wrappers)
                return
        failure = diagnose_log(job, log, policy.wrappers.toolchain if policy.wrappers else None)
        if not policy.try_again(failure.causes[0]):
            raise policy.without_failed_advice(failure)


def _relink(job: Job, policy: RetryPolicy, root: Path, output: Path, since: int) -> None:
    """Makes the new libraries load without the tools in the cache."""
    built = [library for library in libraries_in(output) if library.path.stat().st_mtime_ns >= since]
    built = [library for library in built if not any(map(is_environment, library.path.parents))]
    Relinker(job, policy.wrappers, root, PathMap({}), root, Path("extsmith.libs")).relink(built)


def _needs(folder: Path, component: Component) -> Needs:
    needs = read_project(folder).needs
    tools = {"cmake", "make"} if component.method == "cmake" else set()
    return replace(needs, compiles=True, standard=None, build_tools=needs.build_tools | tools)


def _commands(job: Job, root: Path, component: Component, cuda_home: Path | None) -> list[Command]:
    if component.script:
        is_bash = not re.match(r"#!.*\bsh\b", text_of(root / component.path / component.script))
        return [["bash" if is_bash else "sh", "-e", f"./{component.script}"]]
    build = root / (component.build_folder or "build")
    remove(build / "CMakeCache.txt")  # it names the compilers and the torch of an earlier build
    options = [f"-D{name}_EXECUTABLE={job.python}" for name in ("PYTHON", "Python", "Python3")]
    # Left to itself, FindCUDA goes past the wrapper to the real nvcc, or finds one that is not on PATH.
    if cuda_home:
        options.append(f"-DCUDA_TOOLKIT_ROOT_DIR={cuda_home}")
    elif not _REQUIRES_CUDA.search(text_of(root / component.path / "CMakeLists.txt")):
        options += [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("CUDA", "CUDAToolkit")]
    targets = [["--target", name] for name in component.cmake_targets] or [[]]
    return [
        ["cmake", "--no-warn-unused-cli", *options, f"-H{root / component.path}", f"-B{build}"],
        *(["cmake", "--build", str(build), *target] for target in targets),
    ]


def _variables(job: Job, policy: RetryPolicy, state: Path) -> dict[str, str]:
    wrappers, jobs, environ = policy.wrappers, policy.options.jobs, job.settings.environ
    assert wrappers
    Slots(state).create(jobs)
    CachingOptions(records_inputs=True, records_one_step=True, rebuild=job.settings.rebuild).write(state)
    path = [str(job.python.parent), *os.get_exec_path(environ)]
    if not wrappers.gpu_home:
        path = without_gpu_compilers(path, state)
    return {
        **environ,
        **wrappers.variables(jobs, environ | {"PATH": os.pathsep.join(path)}),
        **shell_variables(wrappers.toolchain, wrappers.torch, job.machine),
        **dict(policy.options.variables),
        FOLDER_VARIABLE: str(state),
    }

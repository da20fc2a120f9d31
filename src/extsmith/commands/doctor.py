"""`doctor`: what `install` would do on this machine, and optionally a real build to show that it works."""

from __future__ import annotations

import shutil
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from extsmith.compile.slots import jobs_for
from extsmith.diagnose.machine import objections
from extsmith.guest.jit.places import is_writable
from extsmith.model.cause import Cause, Fix
from extsmith.model.checkup import Checkup
from extsmith.model.environment import Environment, Program
from extsmith.model.errors import ExtsmithError
from extsmith.model.needs import Needs
from extsmith.model.toolchain import Toolchain
from extsmith.pipeline.notes.first_use import compiling_at_first_use, noted_projects, with_their_needs
from extsmith.probe.probe import probe_machine
from extsmith.report.progress import Progress
from extsmith.system import room
from extsmith.system.cache import Cache
from extsmith.system.settings import Settings
from extsmith.toolchain.archs import ANY_EXTENSION, with_gpu_needs
from extsmith.toolchain.select import Selector, require_torch

_SELFTEST = Path(__file__).parent / "selftest"
_CALL = """
import sys, torch
sys.path.insert(0, sys.argv[1])
from extsmith_selftest import twice
for device in sys.argv[2:]:
    result = twice(torch.arange(4.0, device=device)).tolist()
    assert result == [0, 2, 4, 6], "twice gave {} on {}".format(result, device)
"""


def check_machine(settings: Settings, *, test: bool) -> Checkup:
    machine = probe_machine(settings)
    checkup = _check_toolchain(machine, settings)
    testing = test and not settings.dry_run
    if testing and checkup.toolchain and not checkup.causes:
        try:
            tested = _self_test(settings, with_kernel=bool(checkup.toolchain.gpu_compiler))
            machine = probe_machine(settings)  # now with what was downloaded
            checkup = replace(_check_toolchain(machine, settings), tested=tested)
        except ExtsmithError as error:
            checkup = replace(checkup, causes=error.causes, log=error.log)
    projects = noted_projects(machine, settings) if machine.torch else []
    if projects:
        from extsmith.commands.doctor_projects import check_project, with_self_tests

        checkup = replace(
            checkup, projects=tuple(check_project(project, machine, settings) for project in projects)
        )
        if testing and any(project.noted.note.self_test for project in projects):
            checkup = with_self_tests(checkup, projects, settings)
    if settings.shared_cache or settings.workers:
        from extsmith.pipeline.remote.checkup import check_remote

        connections = check_remote(settings, machine, checkup.toolchain)
        checkup = replace(checkup, connections=tuple(map(asdict, connections)))
    return checkup


def _check_toolchain(machine: Environment, settings: Settings) -> Checkup:
    progress, needs, toolchain = Progress(quiet=True), ANY_EXTENSION, None
    causes, free = _cache_problems(settings.cache_dir), room.free_bytes(settings.cache_dir)
    try:
        require_torch(machine)
        needs, notes = with_gpu_needs(replace(needs, gpu_code=settings.arch_demanded), machine, settings)
        progress.notes += notes
        with closing(Cache(settings.cache_dir)) as cache:
            selector = Selector(machine, settings, cache, progress)
            toolchain = selector.preview(needs)
    except ExtsmithError as error:
        causes += error.causes
    bounded = with_their_needs(needs, compiling_at_first_use(machine, settings))
    return Checkup(
        machine=machine,
        jobs=settings.jobs or jobs_for(machine.cores, machine.memory),
        cache=settings.cache_dir,
        cache_free=free,
        toolchain=toolchain,
        objections=_objections(machine, needs, bounded, toolchain),
        notes=(*(progress.notes if toolchain else ()), *_cache_notes(settings.cache_dir, free)),
        causes=causes,
    )


def _cache_problems(folder: Path) -> tuple[Cause, ...]:
    if is_writable(str(Cache(folder).root)):
        return ()
    fix = Fix("Move it to a disk that you can write to", (room.moving_command(folder),))
    return (Cause("permission-denied", f"you cannot write to the cache in {folder}", fixes=(fix,)),)


def _cache_notes(folder: Path, free: int) -> list[str]:
    notes = []
    if free < room.ENOUGH_BYTES and is_writable(str(folder)):
        notes.append(
            f"a toolchain and a build may not fit in the cache. To move it: {room.moving_command(folder)}"
        )
    return notes + list(filter(None, [room.why_moved()]))


def _objections(
    machine: Environment, needs: Needs, project_needs: Needs, chosen: Toolchain | None
) -> tuple[tuple[Program, str], ...]:
    toolkit, gfx = (chosen.toolkit, chosen.gfx) if chosen else (None, ())
    found = [
        *((cxx, objections.to_compiler(cxx, toolkit, machine, needs)) for cxx in machine.compilers),
        *((nvcc, objections.to_toolkit(nvcc, machine, needs)) for nvcc in machine.toolkits),
        *((hip, objections.to_hip(hip, machine, gfx)) for hip in machine.hips),
        *((tool, objections.to_tool(tool, toolkit, machine, project_needs)) for tool in machine.tools),
    ]
    return tuple((program, cause.summary) for program, cause in found if cause)


def _self_test(settings: Settings, *, with_kernel: bool) -> str:
    # Imported here, so that a plain `doctor` stays quick.
    from extsmith.fetch.specs import parse_spec
    from extsmith.pipeline.builder import Builder
    from extsmith.pipeline.job import open_job
    from extsmith.pipeline.plan import Planner
    from extsmith.pipeline.prepare import Preparer
    from extsmith.pipeline.watch import explained, run_logged

    with (
        open_job(replace(settings, rebuild=True, no_object_cache=True, lock=None)) as job,
        job.cache.work_folder() as work,
    ):
        project = work / "extsmith-selftest"
        shutil.copytree(_SELFTEST, project, ignore=None if with_kernel else shutil.ignore_patterns("*.cu"))
        (project / "setup.py.txt").rename(project / "setup.py")
        planner = Planner(job, work, no_deps=True)
        plan = planner.plan([parse_spec(str(project))], None)
        preparer = Preparer(job, planner.fetcher, no_deps=True)
        builder = Builder(job, work, planner, preparer, plan)
        product = builder.build(map(preparer.prepare, plan.packages)).built[0].product
        first_gpu = [gpu.arch or gpu.gfx for gpu in job.machine.gpus[:1]]
        on_gpu = any(target and product.gpu_code.runs_on(target) for target in first_gpu)
        log = job.new_log("selftest")
        command = [str(job.python), "-c", _CALL, str(product.site), "cpu", *["cuda"] * on_gpu]
        if not run_logged(command, log, job.progress, cwd=work):
            raise explained(job, log, product.wrappers.toolchain if product.wrappers else None)
        if on_gpu:
            return "an extension was compiled and loaded, and its kernel gave the right values on the GPU"
        code = f"; its GPU code ({', '.join(product.gpu_code.names)}) was not run" if with_kernel else ""
        return f"an extension was compiled and loaded, and gave the right values on the CPU{code}"

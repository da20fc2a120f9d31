"""`doctor`'s checks of the installed projects that have notes."""

from __future__ import annotations

import shlex
from contextlib import closing
from dataclasses import replace

from extsmith.commands.run import choose_for_any_command, command_variables, open_shell, previewed
from extsmith.diagnose.machine import incompatibilities
from extsmith.model.cause import Cause
from extsmith.model.doctor import DoctorReport, ProjectStatus
from extsmith.model.environment import Environment, Program
from extsmith.model.errors import BlockedError
from extsmith.model.needs import Needs
from extsmith.model.toolchain import Toolchain
from extsmith.pipeline.build_log import run_logged
from extsmith.pipeline.job import open_job
from extsmith.pipeline.notes import stale
from extsmith.pipeline.notes.first_use import InstalledProject
from extsmith.pipeline.notes.kernel_test import check_kernels
from extsmith.pipeline.notes.noted import failed_self_test
from extsmith.pipeline.notes.programs import lacking_programs, off_path
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.settings import Settings
from extsmith.toolchain.select import Selector


def _cmake_remarks(project: InstalledProject, machine: Environment, toolchain: Toolchain | None) -> list[str]:
    needs, found = project.noted.added_to(Needs()), machine.tools_named("cmake")
    if "cmake" not in needs.build_tools:
        return []
    if not found or found[0].origin != "PATH":
        return ["it needs CMake, and PATH has none"]

    def objection(cmake: Program) -> Cause | None:
        return incompatibilities.check_tool(cmake, toolchain.toolkit if toolchain else None, machine, needs)

    if not (cause := objection(found[0])):
        return []
    remark = f"{found[0]} at {found[0].path} is first on PATH, but {cause.summary}"
    hidden = next((other for other in found if not objection(other) and other.origin != "extsmith"), None)
    return [remark + (f"; {hidden} at {hidden.path} fits, and is shadowed" if hidden else "")]


def check_project(project: InstalledProject, machine: Environment, settings: Settings) -> ProjectStatus:
    note, toolchain, remarks = project.noted.note, None, []
    if note.first_use:
        with closing(Cache(settings.cache_dir)) as cache:
            try:
                selector = Selector(machine, replace(settings, strict=False), cache, Progress(silent=True))
                toolchain = choose_for_any_command(selector, [project], previewed)
                remarks += selector.progress.warnings
            except BlockedError as error:
                remarks.append(str(error))
        remarks += _cmake_remarks(project, machine, toolchain)
        for program in lacking_programs(project.noted.programs, settings):
            supplied = program.package or off_path(program, settings)
            remarks.append(
                f"PATH has no {program.name}" + ("; `extsmith run` supplies it" if supplied else "")
            )
        remarks += [f"`extsmith run` will move aside {file.description}" for file in stale.find(note, None)]
    if wanted := list(map(str, project.unmet)):
        remarks.append(f"it needs {' and '.join(wanted)}. Run: pip install {shlex.join(wanted)}")
    return ProjectStatus(
        name=note.name,
        version=project.version,
        first_use=bool(note.first_use),
        toolchain=toolchain,
        remarks=tuple(remarks),
    )


def with_self_tests(
    doctor_report: DoctorReport, projects: list[InstalledProject], settings: Settings
) -> DoctorReport:
    """Runs each project's self-test as `extsmith run` would. `projects` has the order of `doctor_report.projects`."""
    results = []
    with open_job(replace(settings, lock=None)) as job, job.cache.work_folder() as state:
        shell = open_shell(job)
        variables = command_variables(job, shell, state)
        for project, result in zip(projects, doctor_report.projects, strict=True):
            if code := project.noted.note.self_test:
                job.progress.stage(f"running the self-test of {project}")
                log = job.new_log(f"{result.name}-selftest")
                command = [str(job.python), "-c", code]
                passed = run_logged(command, log, job.progress, variables=variables, cwd=state)
                if not passed:
                    failure = failed_self_test(job, str(project), log, shell.wrappers)
                    doctor_report = replace(
                        doctor_report, causes=doctor_report.causes + failure.causes, log=log
                    )
                result = replace(result, tested=passed)
            elif project.noted.note.kernel_test:
                try:
                    result = replace(result, tested=check_kernels(job, project.noted.note, job.python))
                except BlockedError as error:
                    causes = doctor_report.causes + error.causes
                    doctor_report = replace(doctor_report, causes=causes, log=error.log)
                    result = replace(result, tested=False)
            results.append(result)
    return replace(doctor_report, projects=tuple(results))

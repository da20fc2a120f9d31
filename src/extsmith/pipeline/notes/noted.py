"""Applies a project's notes to its build, and checks that what was asked for was built."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from extsmith.compile.diagnostics import without_colour
from extsmith.model.cause import Fix
from extsmith.model.errors import BlockedError, ExtsmithError
from extsmith.model.needs import Needs
from extsmith.model.notes import Switch
from extsmith.pipeline.build_log import diagnose_log, run_logged
from extsmith.pipeline.early_start import EarlyStarts
from extsmith.pipeline.job import Job
from extsmith.pipeline.notes.gpus import spelled_like
from extsmith.pipeline.notes.kernel_test import check_kernels
from extsmith.pipeline.notes.programs import programs_folder
from extsmith.pipeline.packages import PreparedPackage
from extsmith.pipeline.wheel.verify import UnpackedWheel
from extsmith.probe.python import without_loader_variables
from extsmith.project.notes import AppliedNote, is_on
from extsmith.project.reader import Project
from extsmith.system.processes import Command
from extsmith.toolchain.archs import with_gpu_needs
from extsmith.toolchain.wrappers import Wrappers

_ENABLING_WORD = re.compile(r"(^|_)(BUILD|COMPILE|WITH|ENABLE)(_|$)")
_OP_WORD = re.compile(r"(^|_)(EXT(ENSION)?S?|OPS?|CUDA|CPP|KERNELS?)(_|$)")
_DISABLING_WORD = re.compile(r"(^|_)(NO|NOT|SKIP|DISABLE|WITHOUT)(_|$)")
_RUN_IN_SITE = (
    "import site, sys; sys.path.insert(0, sys.argv[1]); site.addsitedir(sys.argv.pop(1)); "
    "exec(sys.argv.pop(1), {})"
)
_USUAL_REASON = r"(?i).*(\bskip(ping|ped)? |\[warning\]|^warning:).*"


def with_notes(job: Job, project: Project, noted: AppliedNote) -> Project:
    needs = noted.added_to(project.needs)
    if noted.without_kernels and needs.cuda_toolkit and not _toolkit_is_wanted(job, needs):
        needs = replace(needs, cuda_toolkit=False)
    switches = (switch.variable for switch in noted.note.switches if switch.variable)
    return replace(project, needs=needs, variables=tuple(dict.fromkeys((*project.variables, *switches))))


def _toolkit_is_wanted(job: Job, needs: Needs) -> bool:
    """A build with no kernels may still record what it sees of CUDA, so it gets a toolkit where there is a GPU."""
    if not job.machine.gpus and not job.settings.arch_demanded:
        return False
    try:
        job.selector.preview(with_gpu_needs(needs, job.machine, job.settings)[0])
    except BlockedError:
        return False
    return True


def noted_variables(job: Job, noted: AppliedNote) -> dict[str, str]:
    """The variables that the notes ask for and the user has not set, and a PATH with the programs they name."""
    environ = job.settings.environ
    variables = {name: value for name, value in noted.note.variables if name not in environ}
    note = noted.note
    if note.arch_variable and note.arch_example and noted.archs:
        variables[note.arch_variable] = spelled_like(note.arch_example, noted.archs)
    for name, value in variables.items():
        job.progress.note(f"setting {name}={value}, as the notes on {noted.note.name} say")
    if folder := programs_folder(job, noted.programs, noted.note.name):
        variables["PATH"] = os.pathsep.join([*os.get_exec_path(environ), str(folder)])
    return variables


def _guessed_switches(project: Project, environ: Mapping[str, str]) -> list[Switch]:
    """For a project without notes: variables that its build reads, and that by their names ask for an op."""
    names = [name for name in project.variables if _ENABLING_WORD.search(name) and _OP_WORD.search(name)]
    return [
        Switch(variable=name)
        for name in names
        if not _DISABLING_WORD.search(name) and environ.get(name) == "1"
    ]


def _skip_reasons(log: Path | None, pattern: str | None) -> list[str]:
    if not log or not pattern:
        return []
    with log.open(errors="replace") as lines:
        found = (re.search(pattern, without_colour(line[:500])) for line in lines)
        return list(dict.fromkeys(match[0].strip() for match in found if match))


def check_requested_ops(job: Job, unpacked: UnpackedWheel, package: PreparedPackage) -> None:
    """Fails if the build skipped an op that was asked for."""
    project, noted, environ = package.project, package.noted, job.settings.environ
    name, built = unpacked.wheel.name, [library.path.name.split(".")[0] for library in unpacked.libraries]
    asked = noted.asked if noted.note.switches else _guessed_switches(project, environ) * project.is_extension
    for switch in asked:
        if fnmatch.filter(built, switch.library or "*"):
            continue
        by_option = is_on(switch, {}, package.config_settings)
        how = switch.option if by_option else f"{switch.variable}={environ.get(switch.variable or '')}"
        op = (switch.library or "").strip("*")
        reasons = _skip_reasons(unpacked.log, noted.note.skipped or _USUAL_REASON)
        raise BlockedError(
            "extension-not-built",
            f"{how} asks for {op or 'compiled ops'}, but the build of {name} "
            + ("skipped it" if op else "made no library"),
            Fix(f"Give it what its log asks for, or leave {how} out"),
            evidence=tuple(line for line in reasons if op.partition("*")[0] in line)[-4:],
            log=unpacked.log,
        )
    if any(not switch.library for switch in noted.asked):
        for line in _skip_reasons(unpacked.log, noted.note.skipped)[:12]:
            job.progress.warn(f"{name} left something out: {line}")
    if noted.note.first_use:
        job.progress.note(f"{name} compiles at first use: start your program with `extsmith run --`")


def run_self_test(
    job: Job,
    unpacked: UnpackedWheel,
    noted: AppliedNote,
    python: Path,
    early: EarlyStarts,
    *,
    with_dependencies: bool,
) -> None:
    """The self-test of a project that compiles at first use takes minutes, so it is left to `doctor --test`."""
    if noted.note.kernel_test and unpacked.libraries and not noted.kernels_are_off:
        check_kernels(job, noted.note, python, unpacked, early)
    code, name = noted.note.self_test, unpacked.wheel.name
    if not code or noted.note.first_use:
        return
    job.progress.stage(f"running the self-test of {name}")
    log = job.new_log(f"{name}-selftest")
    command: Command = [python, "-c", _RUN_IN_SITE, unpacked.site, code]
    if run_logged(
        command,
        log,
        job.progress,
        variables=without_loader_variables(job.settings.environ),
        cwd=unpacked.site.parent,
    ):
        log.unlink()
        job.progress.note(f"{name} passed its self-test")
        return
    last = log.read_text(errors="replace").strip().splitlines()[-1]
    if not with_dependencies and last.startswith("ModuleNotFoundError"):
        job.progress.warn(f"the self-test of {name} cannot run without its dependencies: {last}")
        return
    raise failed_self_test(job, name, log, unpacked.wrappers)


def failed_self_test(job: Job, name: str, log: Path, wrappers: Wrappers | None) -> ExtsmithError:
    failure = diagnose_log(job, log, wrappers.toolchain if wrappers else None)
    if failure.causes and failure.causes[0].code != "inconclusive":
        return failure
    ending = log.read_text(errors="replace").strip().splitlines()[-1:]
    return BlockedError("inconclusive", f"{name} fails its self-test", evidence=tuple(ending), log=log)

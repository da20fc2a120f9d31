"""Limits a build to the GPUs and systems that the project's notes say it supports."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from extsmith.diagnose.machine import unsupported_by_torch
from extsmith.knowledge.targets import read_archs
from extsmith.model.arch import Arch
from extsmith.model.cause import Fix
from extsmith.model.environment import Environment
from extsmith.model.errors import BlockedError
from extsmith.model.notes import Note
from extsmith.model.spec import Spec
from extsmith.project.notes import AppliedNote, entries_on, note_on, notes_for
from extsmith.system.notes import load_notes
from extsmith.system.settings import Settings
from extsmith.toolchain.archs import cpu_switch

if TYPE_CHECKING:  # `check` uses this module on systems that cannot build
    from extsmith.pipeline.job import Job
    from extsmith.pipeline.packages import SourcePackage


def applied_note(job: Job, package: SourcePackage) -> AppliedNote:
    """For a GPU build, the note's `gpu_variables` that this source reads are added to its variables."""
    name = package.project.name or package.source.spec.name
    noted = notes_for(package.source.project, name, job.settings, package.config_settings)
    if job.torch.variant not in ("cuda", "rocm") or cpu_switch(job.settings):
        return noted
    if job.lock.is_replaying:  # the lock has the variables that its build had
        return noted
    added = tuple(pair for pair in noted.note.gpu_variables if pair[0] in package.project.variables)
    return replace(noted, note=replace(noted.note, variables=added + noted.note.variables))


def check_system(note: Note, machine: Environment) -> None:
    if note.systems and machine.system and machine.system not in note.systems:
        summary = f"{note.name} supports only {' and '.join(note.systems)}, and this is {machine.system}"
        raise BlockedError("platform-unsupported", summary, *_alternative(note))


def _alternative(note: Note) -> list[Fix]:
    return [Fix(note.alternative)] if note.alternative else []


def _listed(archs: Iterable[Arch]) -> str:
    return ", ".join(map(str, archs))


def _is_for_nvidia(machine: Environment, settings: Settings) -> bool:
    return bool(machine.torch and machine.torch.variant == "cuda" and not cpu_switch(settings))


def _own_list(note: Note, machine: Environment, settings: Settings) -> tuple[Arch, ...]:
    """What the user put into the project's own variable. --arch overrides it."""
    if note.arch_variable and not settings.arch_demanded:
        with suppress(ValueError):  # the project will report it
            archs = read_archs(settings.environ.get(note.arch_variable, ""))
            unknown = unsupported_by_torch(archs, machine)
            return tuple(arch for arch in archs if arch not in unknown)
    return ()


def _present(machine: Environment) -> tuple[Arch, ...]:
    return tuple(sorted({gpu.arch for gpu in machine.gpus if gpu.arch}))


def check_gpus(noted: AppliedNote, machine: Environment, settings: Settings, *, is_named: bool) -> None:
    """Raises if the kernels could run on none of the GPUs in question.

    Without --arch, an entry of a requirements file or a dependency is still installed, as it is by pip.
    """
    note, present = noted.note, _present(machine)
    if not note.gpus or noted.kernels_are_off or not _is_for_nvidia(machine, settings):
        return
    if settings.arch_demanded:
        archs, found, fix = settings.arch, f"--arch is {_listed(settings.arch)}", Fix("Name another GPU")
    elif present and is_named:
        archs = (*present, *settings.arch, *_own_list(note, machine, settings))
        found = f"this machine has {_listed(present)}"
        fix = Fix("To build for another machine, name its GPU with --arch")
    else:
        return
    if archs and not any(arch in note.gpus for arch in archs):
        summary = f"{note.name} needs a GPU of compute capability {note.gpus}, but {found}"
        code = "arch-too-low-for-source" if max(archs) < min(note.gpus.archs) else "arch-not-built"
        raise BlockedError(code, summary, *_alternative(note), fix)


def refuse_before_fetching(job: Job, spec: Spec, version: Callable[[], str]) -> None:
    """Checks --arch for a project named on the command line. `version` looks up the release."""
    if spec.kind != "index" or spec.listed or not spec.name or not job.settings.arch_demanded:
        return
    notes = load_notes(job.settings)
    if any(entry.gpus for entry in entries_on(notes, spec.name)) and (
        note := note_on(notes, spec.name, version())
    ):
        check_gpus(AppliedNote.under(note, job.settings), job.machine, job.settings, is_named=True)


def archs_to_build(job: Job, package: SourcePackage, noted: AppliedNote) -> tuple[Arch, ...]:
    """The wanted GPUs that the project supports. Empty leaves the choice to the machine or the default list."""
    note, machine, settings = noted.note, job.machine, job.settings
    is_concerned = (note.gpus or note.arch_variable) and not noted.kernels_are_off
    if not is_concerned or not _is_for_nvidia(machine, settings) or job.lock.is_replaying:
        return ()
    check_gpus(noted, machine, settings, is_named=not package.source.spec.listed)
    if settings.lock and settings.arch_demanded:  # a lock is repeated only with the very same --arch
        return settings.arch
    unknown = unsupported_by_torch(settings.arch, machine)
    asked = _own_list(note, machine, settings) or tuple(arch for arch in settings.arch if arch not in unknown)
    for archs in (asked, _present(machine)):
        supported = tuple(arch for arch in archs if not note.gpus or arch in note.gpus)
        if left_out := [arch for arch in archs if arch not in supported]:
            job.progress.warn(
                f"{note.name} is not built for {_listed(left_out)}: it needs compute capability {note.gpus}"
            )
        if supported:
            return supported
    return ()


def spelled_like(example: str, archs: Iterable[Arch]) -> str:
    """`example` is how a project spells 8.0 and 8.6."""
    dot, separator = "." * ("." in example), example[len(example) // 2]
    return separator.join(dict.fromkeys(f"{arch.major}{dot}{arch.minor}" for arch in archs))

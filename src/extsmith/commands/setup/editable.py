"""Offers the patch that `install -e` needs. It is recorded like that of `setup`, so `setup --undo` takes it back."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from extsmith.commands.setup.changes import tracked
from extsmith.commands.setup.freshness import installed_from
from extsmith.commands.setup.patch import Patch, approved, mends_of
from extsmith.commands.setup.record import Record
from extsmith.commands.setup.repository import Repository
from extsmith.fetch.sources import is_project
from extsmith.model.environment import Environment
from extsmith.model.errors import ExtsmithError
from extsmith.model.outcome import Outcome
from extsmith.model.setup import Component
from extsmith.pipeline.install import InstallRequest, run_build
from extsmith.probe.probe import probe_machine
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.settings import Settings

# Other failures, such as those of the network or the tools, are not cured by a patch.
_SOURCE_CAUSES = (
    "torch-too-new",
    "cuda-too-new",
    "compiler-too-new-for-source",
    "cmake-too-new",
    "source-error",
    "python-version-unsupported",
)


def install_with_patches(request: InstallRequest, settings: Settings) -> Outcome:
    """A patch is offered before the build if the source uses a removed API, and otherwise once it has failed."""
    if settings.no_mend or settings.dry_run or not (machine := probe_machine(settings)).torch:
        return run_build(request, settings)
    folders = (Path(spec.location) for spec in request.specs if spec.editable and spec.kind == "folder")
    component = Component(path=".", method="editable", config_settings=request.config_settings)
    patches = {
        folder: mends_of(Repository(folder), component, machine, settings)
        for folder in folders
        if is_project(folder)
    }
    if any(patch.required for patch in patches.values()):
        return _patch_and_install(_accepted(patches, settings), request, machine, settings)
    try:
        return run_build(request, settings)
    except ExtsmithError as error:
        if (
            not error.log
            or error.causes[0].code not in _SOURCE_CAUSES
            or not (accepted := _accepted(patches, settings))
        ):
            raise
    return _patch_and_install(accepted, request, machine, settings)


def _accepted(patches: Mapping[Path, Patch], settings: Settings) -> dict[Path, Patch]:
    with Progress(quiet=settings.quiet) as progress:
        answers = {folder: approved(patch, settings, progress) for folder, patch in patches.items()}
        accepted = {folder: patch for folder, patch in answers.items() if patch.mending.files}
        for folder in accepted:
            progress.note(f"patching {folder}; `extsmith setup --undo` in that folder takes it back")
    return accepted


def _patch_and_install(
    patches: Mapping[Path, Patch], request: InstallRequest, machine: Environment, settings: Settings
) -> Outcome:
    records = [Record.read(folder) for folder in patches]
    with closing(Cache(settings.cache_dir)) as cache, ExitStack() as stack:
        for record in records:
            stack.enter_context(tracked(record, cache)).apply(patches[record.root].mending)
        outcome = run_build(request, settings)
        for record in records:
            record.add_installed(machine.python, installed_from(record.root, machine), record.root)
        return outcome

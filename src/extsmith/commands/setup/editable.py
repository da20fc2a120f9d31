"""Offers the patch that `install -e` needs. It is recorded like that of `setup`, so `setup --undo` takes it back."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from extsmith.commands.setup.after_failure import advise_yes, may_need_patch, patch_from_copy
from extsmith.commands.setup.changes import Changes, tracked
from extsmith.commands.setup.freshness import installed_from
from extsmith.commands.setup.patch import Patch, approved, can_accept, mends_of
from extsmith.commands.setup.record import Record
from extsmith.commands.setup.repository import Repository
from extsmith.fetch.sources import is_project
from extsmith.model.errors import ExtsmithError
from extsmith.model.outcome import Outcome
from extsmith.model.setup import Component
from extsmith.pipeline.install import InstallRequest, run_build
from extsmith.probe.probe import probe_machine
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.settings import Settings


def install_with_patches(request: InstallRequest, settings: Settings) -> Outcome:
    """A patch is offered before the build if the source uses a removed API, and otherwise once it has failed."""
    if settings.no_mend or settings.dry_run or not (machine := probe_machine(settings)).torch:
        return run_build(request, settings)
    specs = {
        Path(spec.location): spec
        for spec in request.specs
        if spec.editable and spec.kind == "folder" and is_project(Path(spec.location))
    }
    component = Component(path=".", method="editable", config_settings=request.config_settings)
    planned = {folder: mends_of(Repository(folder), component, machine, settings) for folder in specs}
    planned = {folder: patch for folder, patch in planned.items() if patch.mending.files}
    with ExitStack() as stack:
        patcher = _Patcher(settings, stack)
        if can_accept(settings) and any(patch.fixes_removed_api for patch in planned.values()):
            patcher.offer(planned)
            planned = {}
        uncopied = dict(specs)
        while True:
            try:
                outcome = run_build(request, settings)
                break
            except ExtsmithError as error:
                if not specs or not may_need_patch(error):
                    raise
                is_patched, planned = patcher.offer(planned), {}
                while uncopied and not is_patched and not patcher.was_declined:
                    folder, spec = uncopied.popitem()
                    alone = replace(request, specs=(spec,), requirement_files=())
                    with Progress(quiet=settings.quiet) as progress:
                        found = patch_from_copy(folder, alone, settings, progress)
                    is_patched = patcher.offer({folder: found})
                if not is_patched:
                    if patcher.was_declined or not can_accept(settings):
                        advise_yes(error, was_shown=patcher.was_declined)
                    raise
        for folder, changes in patcher.changes.items():
            changes.record.add_installed(machine.python, installed_from(folder, machine), folder)
        return outcome


class _Patcher:
    """The patches are rolled back if `stack` ends with an error."""

    def __init__(self, settings: Settings, stack: ExitStack) -> None:
        self._settings, self._stack = settings, stack
        self._cache = stack.enter_context(closing(Cache(settings.cache_dir)))
        self.changes: dict[Path, Changes] = {}
        self.was_declined = False

    def offer(self, patches: Mapping[Path, Patch]) -> bool:
        """Returns whether any was applied."""
        is_patched = False
        with Progress(quiet=self._settings.quiet) as progress:
            for folder, patch in patches.items():
                if not approved(patch, self._settings, progress).mending.files:
                    self.was_declined |= bool(patch.mending.files)
                    continue
                progress.note(f"patching {folder}; `extsmith setup --undo` in that folder takes it back")
                if folder not in self.changes:
                    self.changes[folder] = self._stack.enter_context(
                        tracked(Record.read(folder), self._cache)
                    )
                self.changes[folder].apply(patch.mending)
                is_patched = True
        return is_patched

"""Offers the patch that `install -e` needs. It is recorded as that of `setup` is, so `setup --undo` takes it back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from extsmith.commands.setup.changes import tracked
from extsmith.commands.setup.patch import approved, mends_of
from extsmith.commands.setup.record import Record
from extsmith.commands.setup.repository import Repository
from extsmith.fetch.sources import is_project
from extsmith.model.setup import Component
from extsmith.model.spec import ConfigSettings, Spec
from extsmith.probe.probe import probe_machine
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.settings import Settings


@contextmanager
def patched_for_editables(
    specs: Iterable[Spec], config_settings: ConfigSettings, settings: Settings
) -> Iterator[None]:
    """The patches are taken back if the block fails."""
    folders = [Path(spec.location) for spec in specs if spec.editable and spec.kind == "folder"]
    is_allowed = not (settings.no_mend or settings.dry_run)
    with ExitStack() as stack:
        machine = probe_machine(settings) if is_allowed else None
        for folder in filter(is_project, dict.fromkeys(folders)) if machine and machine.torch else ():
            assert machine
            component = Component(path=".", method="editable", config_settings=config_settings)
            patch = mends_of(Repository(folder), component, machine, settings)
            if not patch.required:  # then a build with pip may work, and would leave the source alone
                continue
            with Progress(quiet=settings.quiet) as progress:
                patch = approved(patch, settings, progress)
                progress.note(f"patching {folder}; `extsmith setup --undo` in that folder takes it back")
            cache = stack.enter_context(closing(Cache(settings.cache_dir)))
            stack.enter_context(tracked(Record.read(folder), cache)).apply(patch.mending)
        yield

"""`build` for several versions of Python and torch."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from extsmith.knowledge import versions
from extsmith.model.errors import ExtsmithError, UsageError
from extsmith.model.outcome import BatchEntry, BatchOutcome
from extsmith.model.version import dotted, version
from extsmith.pipeline.install import InstallRequest, check_output, run_build
from extsmith.pipeline.wheelhouse.environments import Base, Environments, torch_pin
from extsmith.pipeline.wheelhouse.folder import check_index_possible, has_index, update_index
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.settings import Settings


def _was_never_published(base: Base, torch: str) -> bool:
    published = versions.torch_wheels(version(torch))
    return bool(
        published and (base.python.version or ())[:2] not in published.pythons and not base.has(torch)
    )


def _build_one(
    request: InstallRequest, environments: Environments, base: Base, torch: str | None
) -> BatchEntry:
    assert base.python.version
    title = f"Python {dotted(base.python.version[:2])}, {f'torch {torch}' if torch else base.torch}"
    try:
        try:
            executable = environments.with_torch(base, torch) if torch else base.python.executable
        except ExtsmithError as error:
            if (
                torch
                and error.causes[0].code == "torch-missing-in-build"
                and _was_never_published(base, torch)
            ):
                return BatchEntry(title=title, skipped="that torch was never published for that Python")
            raise
        if not executable:
            return BatchEntry(title=title, skipped="would make the environment, and build there")
        environments.progress.note(f"building for {title}")
        environments.progress.stage("")
        return BatchEntry(
            title=title, outcome=run_build(request, replace(environments.settings, python=str(executable)))
        )
    except ExtsmithError as error:
        return BatchEntry(title=title, error=error)


def build_matrix(
    request: InstallRequest, settings: Settings, pythons: Sequence[str], torches: Sequence[str]
) -> BatchOutcome:
    """A build that fails does not stop the others."""
    assert request.output
    if settings.lock and (len(pythons) > 1 or len(torches) > 1):
        raise UsageError(
            "a lock file records only one Python and one torch", "Build each with a lock file of its own"
        )
    for torch in torches:
        torch_pin(torch)
    check_output(request.output)
    check_index_possible(request.output)
    output, request = request.output, replace(request, updates_index=False)
    with (
        Progress(quiet=settings.quiet, verbose=settings.verbose) as progress,
        closing(Cache(settings.cache_dir)) as cache,
    ):
        environments = Environments(settings, cache, progress, request.pip_options)
        names: Sequence[str | None] = [*pythons] or [settings.python]
        bases = {name: environments.base(name) for name in names}
        # A Python without torch gets the version of the first Python that has one, or of the active environment.
        default_torch = None if torches else _first_torch_version([*bases.values(), environments.base(None)])
        parts = []
        for name, base in bases.items():
            if not base:
                parts.append(BatchEntry(title=f"Python {name}", skipped="would download it, and build there"))
                continue
            if not (torches or base.torch or default_torch):
                raise UsageError(
                    f"{base.python.executable} has no torch", "Name the one to build for with --torch"
                )
            wanted: Sequence[str | None] = [*torches] or [None if base.torch else default_torch]
            parts += [_build_one(request, environments, base, torch) for torch in wanted]
        if not settings.dry_run and all(part.skipped for part in parts):
            raise UsageError("none of those torch versions was published for those Pythons")
        has_wheels = not settings.dry_run and any(part.outcome for part in parts)
        indexes = update_index(output, progress) if has_wheels else ()
        return BatchOutcome(
            parts=tuple(parts), indexes=indexes, seconds=progress.elapsed, dry_run=settings.dry_run
        )


def index_only(output: Path, settings: Settings) -> BatchOutcome:
    """For a folder whose wheels were added or removed by hand."""
    check_output(output)
    check_index_possible(output)
    if not (has_index(output) or any(output.glob("*.whl"))):
        raise UsageError(
            f"nothing was named to build, and {output} has no wheels", "Name their folder with -o"
        )
    with Progress(quiet=settings.quiet, verbose=settings.verbose) as progress:
        indexes = () if settings.dry_run else update_index(output, progress)
        return BatchOutcome(parts=(), indexes=indexes, seconds=progress.elapsed, dry_run=settings.dry_run)


def _first_torch_version(bases: Sequence[Base | None]) -> str | None:
    return next(
        (dotted(base.torch.version) for base in bases if base and base.torch and base.torch.version), None
    )

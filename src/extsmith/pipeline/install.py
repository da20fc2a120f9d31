"""`install` and `build`, from top to bottom."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from extsmith.model.errors import UsageError
from extsmith.model.outcome import Outcome, PackageResult
from extsmith.model.spec import ConfigSettings, Spec
from extsmith.pipeline.builder import Builder
from extsmith.pipeline.dependencies import unmet
from extsmith.pipeline.job import Job, open_job
from extsmith.pipeline.pip import check_installable, journal_of, run_pip
from extsmith.pipeline.plan import InstallPlan, check_hashes_given, pip_line, requirement_of
from extsmith.pipeline.records import Built, record_install
from extsmith.pipeline.wheel.maker import needs_here
from extsmith.pipeline.wheel.mend_records import recorded_mends
from extsmith.pipeline.wheelhouse.folder import deliver, has_index, update_index
from extsmith.pipeline.wheelhouse.prebuilt import MisfitError, Prebuilt
from extsmith.probe.packages import Installed, applying
from extsmith.report.masking import also_mask
from extsmith.system.changes import Transaction, all_or_nothing, take_back_unfinished
from extsmith.system.files import file_digest, remove
from extsmith.system.settings import Settings


@dataclass(frozen=True, kw_only=True)
class InstallRequest:
    specs: tuple[Spec, ...]
    requirement_files: tuple[str, ...] = ()  # paths or URLs
    pip_options: tuple[tuple[str, str], ...] = ()
    config_settings: ConfigSettings = ()
    no_deps: bool = False
    output: Path | None = None  # where `build` leaves its wheels; None to install them
    keeps_index: bool = True  # up to date, if `output` has one


def run_build(request: InstallRequest, settings: Settings) -> Outcome:
    with open_job(settings) as job, job.cache.work_folder() as work, ExitStack() as files:
        specs = specs_of(request, job)
        if request.output:
            check_output(request.output)
        else:
            _prepare_target(job)
        prebuilt = Prebuilt(job, request.config_settings, files, builds_named=bool(request.output))
        builder, plan = _planned_and_built(request, job, specs, prebuilt, work)
        if settings.dry_run:
            return _outcome(job, plan, _preview(job, plan, prebuilt))
        _warn_of_unlocked(job, plan, builder.built)
        built = [_with_locked_options(job, each) for each in builder.built]
        if not request.output:
            with all_or_nothing(journal_of(job.machine.python), _waiting(job)) as change:
                _install(job, built, plan, work, change, no_deps=request.no_deps)
            return _outcome(job, plan, [_package(job, each, None, prebuilt) for each in built])
        _fetch_others(builder, plan, request.output, work)
        packages = [_package(job, each, deliver(job, each, request.output), prebuilt) for each in built]
        indexes = (
            update_index(request.output, job.progress)
            if request.keeps_index and has_index(request.output)
            else ()
        )
        return replace(_outcome(job, plan, packages), indexes=indexes)


def _planned_and_built(
    request: InstallRequest, job: Job, specs: list[Spec], prebuilt: Prebuilt, work: Path
) -> tuple[Builder, InstallPlan]:
    """Starts again when a ready-made wheel fails its import. What was compiled by then is in the cache."""
    while True:
        builder = Builder(job, work, no_deps=request.no_deps, config_settings=request.config_settings)
        builder.planner.ready_made = partial(prebuilt.choose, builder.planner.fetcher)
        builder.try_wheel = prebuilt.try_wheel
        plan = builder.planner.plan(specs, None if request.output else Installed(job.machine.python))
        with suppress(MisfitError):
            if not job.settings.dry_run:
                builder.build(plan)
            return builder, plan
        for path in work.iterdir():
            remove(path)


def _with_locked_options(job: Job, built: Built) -> Built:
    settings, variables = job.lock.supplied_to(built.source.spec)
    return replace(built, config_settings=built.config_settings or settings, supplied=variables)


def _warn_of_unlocked(job: Job, plan: InstallPlan, built: list[Built]) -> None:
    named = [str(spec) for spec in plan.for_pip if not spec.listed]
    named += [each.wheel.name for each in built if not each.source.project]
    if job.settings.lock and named:
        job.progress.warn(f"a lock holds only what is built from source, so not {', '.join(named)}")


def specs_of(request: InstallRequest, job: Job) -> list[Spec]:
    job.pip.given += request.pip_options
    specs = job.pip.specs_with(request.specs, request.requirement_files)
    also_mask([*request.config_settings, *(each for spec in specs for each in spec.config_settings)])
    also_mask(addresses=[*(spec.text for spec in specs), *job.pip.addresses])
    check_hashes_given(job, specs)
    return [replace(spec, editable=False) for spec in specs] if request.output else specs


def check_output(output: Path) -> None:
    existing = next(path for path in (output, *output.parents) if os.path.exists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UsageError(f"wheels cannot be put in {output}: {existing} is not a folder you can write to")


def _prepare_target(job: Job) -> None:
    """First of all, since what is installed there decides what is built."""
    check_installable(job)
    journal = journal_of(job.machine.python)
    if journal.exists() and not job.settings.dry_run and take_back_unfinished(journal, _waiting(job)):
        job.progress.note("took back an earlier install that was cut short")


def _waiting(job: Job) -> Callable[[], None]:
    return lambda: job.progress.stage(f"waiting for another install into {job.machine.python.prefix}")


def _install(
    job: Job, built: list[Built], plan: InstallPlan, work: Path, change: Transaction, *, no_deps: bool
) -> None:
    target = job.machine.python
    assert target.executable
    wanted = [requirement_of(spec) for spec in plan.for_pip]
    for each in [] if no_deps else built:
        wanted += applying(each.wheel.requirements, target, each.source.spec.extras)
    lacking = unmet(job, wanted, no_deps=no_deps)
    for spec in plan.for_pip:
        if not spec.listed and requirement_of(spec) not in lacking:
            job.progress.note(f"{spec} is installed already")
    if lacking or built:
        job.progress.stage("installing")
    if lacking:
        # One call, so that pip resolves and downloads everything before it changes anything.
        lines = [line for each in ([] if no_deps else built) for line in _wheel_lines(job, each, plan.hashed)]
        lines += map(pip_line, plan.for_pip)
        run_pip(job, target.executable, ["install", *["--no-deps"] * no_deps], lines, work, change)
    if built:
        # pip passes over a wheel whose version is installed already, though that one may be the broken one.
        wheels = [each.wheel.path.absolute().as_uri() for each in built]
        run_pip(job, target.executable, ["install", "--no-deps", "--force-reinstall"], wheels, work, change)
    for each in built:
        record_install(job, each, change, no_deps=no_deps)


def _wheel_lines(job: Job, built: Built, hashed: bool) -> list[str]:
    """Extras are spelt out: given `name[extra] @ file`, pip still looks on the index for a plain `name`."""
    wheel, target = built.wheel, job.machine.python
    line = f"{wheel.name} @ {wheel.path.absolute().as_uri()}"
    if hashed:  # then all that the extras need is listed
        return [f"{line} --hash=sha256:{file_digest(wheel.path)}"]
    always = applying(wheel.requirements, target)
    with_extras = applying(wheel.requirements, target, built.source.spec.extras)
    return [line, *(str(each) for each in with_extras if each not in always)]


def _fetch_others(builder: Builder, plan: InstallPlan, output: Path, work: Path) -> None:
    """The entries that were left to pip, and every dependency that the target lacks."""
    job, lines = builder.job, list(map(pip_line, plan.for_pip))
    assert job.machine.python.executable
    if not builder.no_deps and not plan.hashed:
        if plan.for_pip:
            builder.stage_others(plan)
        named = {canonicalize_name(spec.name or "") for spec in plan.for_pip}
        pins = builder.pins_of_others(builder.staging)
        lines += [pin for pin in pins if canonicalize_name(pin.partition("==")[0]) not in named]
    if lines:
        job.progress.stage("fetching the other wheels")
        run_pip(
            job,
            job.machine.python.executable,
            ["wheel", "--no-deps", "--wheel-dir", str(output)],
            lines,
            work,
        )


def _preview(job: Job, plan: InstallPlan, prebuilt: Prebuilt) -> list[PackageResult]:
    packages = []
    for item in plan.items:
        needs = needs_here(job, item.project.needs) if item.project and item.project.needs.compiles else None
        toolchain = job.selector.preview(needs) if needs else None
        taken = prebuilt.url_of(item.source.wheel)
        packages.append(
            PackageResult(name=item.name, spec=str(item.source.spec), toolchain=toolchain, prebuilt=taken)
        )
    return packages


def _package(job: Job, built: Built, delivered: Path | None, prebuilt: Prebuilt) -> PackageResult:
    product, wheel = built.product, built.wheel
    mends, patch = recorded_mends(job.cache, product.site / wheel.dist_info)
    return PackageResult(
        name=wheel.name,
        spec=str(built.source.spec),
        version=wheel.version,
        wheel=delivered,
        built_for=wheel.build_record,
        libraries=tuple(library.path.name for library in product.libraries),
        gpu_code=tuple(product.gpu_code.names),
        files_compiled=product.compiled,
        log=product.log,
        mends=mends,
        patch=patch,
        prebuilt=prebuilt.url_of(built.source.wheel),
    )


def _outcome(job: Job, plan: InstallPlan, packages: list[PackageResult]) -> Outcome:
    team = job.team.counts() if job.team else {}  # first, since it may add a warning
    return Outcome(
        team=team,
        machine=job.machine,
        packages=tuple(packages),
        left_to_pip=tuple(map(str, plan.for_pip)),
        notes=tuple(job.progress.notes),
        warnings=tuple(job.progress.warnings),
        seconds=job.progress.elapsed,
        dry_run=job.settings.dry_run,
    )

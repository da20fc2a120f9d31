"""Builds, at install, the extension that a package's pure wheel would compile at first use.

pip installs such a wheel without a compiler, so the build is optional: if it fails, the package is left to pip.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from extsmith.diagnose.binary.advice import short_list
from extsmith.model.errors import BlockedError, ExtsmithError
from extsmith.model.spec import ConfigSettings, Spec
from extsmith.pipeline.analysis.pure_wheels import OptionalBuild, find_optional_build
from extsmith.pipeline.packages import PreparedPackage, ReplanError, SourcePackage, WheelPackage
from extsmith.pipeline.records import built_for_another_torch
from extsmith.probe.packages import Installed

if TYPE_CHECKING:
    from extsmith.fetch.index import PackageIndex
    from extsmith.pipeline.job import Job
    from extsmith.pipeline.prepare import Preparer
    from extsmith.pipeline.wheel.verify import UnpackedWheel


def plan_optional_build(
    job: Job, index: PackageIndex, spec: Spec, config_settings: ConfigSettings, folder: Path
) -> None:
    """If the package is to be built, makes the index offer only its source."""
    name = canonicalize_name(spec.name or "")
    if (earlier := job.optional_builds.get(name)) and earlier.obstacle:
        return
    build = find_optional_build(spec, index, job.machine, job.settings, config_settings, folder / "optional")
    if not build:
        return
    job.optional_builds[name] = build
    job.progress.note(str(build))
    if not build.obstacle:
        index.forget(index.find(spec).wheels)


@contextmanager
def _pip_as_fallback(job: Job, package: SourcePackage | WheelPackage) -> Iterator[OptionalBuild | None]:
    """If the block fails for an optional build, the install starts again with the published wheel."""
    name = canonicalize_name(package.source.spec.name or "")
    build = job.optional_builds.get(name)
    if not build or build.obstacle:
        yield None
        return
    try:
        yield build
    except ExtsmithError as error:
        if built_for_another_torch(job, Installed(job.machine.python), name):
            raise  # pip would keep that broken build
        cause = error.causes[0]
        build.obstacle = cause.summary + "".join(f" ({line.text})" for line in cause.evidence[:1])
        log = f" The log is {error.log}." if error.log else ""
        job.progress.warn(
            f"{build.name} cannot be built: {build.obstacle}.{log} It is left to pip, whose wheel "
            "compiles at first use: start your program with `extsmith run --`"
        )
        job.pip.built_here.discard(name)
        raise ReplanError from None


def prepare_or_leave_to_pip(
    preparer: Preparer, package: SourcePackage | WheelPackage
) -> PreparedPackage | WheelPackage:
    job = preparer.job
    with _pip_as_fallback(job, package) as build:
        prepared = preparer.prepare(package)
        if build and job.settings.dry_run and isinstance(prepared, PreparedPackage):
            job.selector.preview(job.with_gpu_needs(prepared.project.needs))  # fails if there are no tools
        return prepared


def make_or_leave_to_pip(
    job: Job, package: PreparedPackage, make: Callable[[PreparedPackage], UnpackedWheel]
) -> UnpackedWheel:
    with _pip_as_fallback(job, package) as build:
        unpacked = make(package)
        # A source release may lack files of the checkout from which the published wheel was made.
        if build and (lost := sorted(build.published_files.difference(unpacked.wheel.files))):
            raise BlockedError("extension-not-built", f"its source release lacks {short_list(lost)}")
        return unpacked

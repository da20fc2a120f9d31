"""Installs verified wheels and their dependencies into the target environment, all or nothing."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from extsmith.pipeline.builder import BuildResult
from extsmith.pipeline.dependencies import unmet
from extsmith.pipeline.job import Job
from extsmith.pipeline.metadata_wheel import write_metadata_wheel
from extsmith.pipeline.pip import journal_of, run_pip
from extsmith.pipeline.pip_config import check_installable
from extsmith.pipeline.plan import pip_line, requirement_of
from extsmith.pipeline.records import BuiltPackage, record_install
from extsmith.probe.packages import applicable_requirements, expand_extras
from extsmith.system.files import file_digest
from extsmith.system.transaction import all_or_nothing, roll_back_unfinished

_RESOLVER_FIELDS = ("metadata-version", "name", "version", "requires-python", "provides-extra")


def check_target(job: Job) -> None:
    """Rolls back an interrupted install. This comes first, since what is installed decides what is built."""
    check_installable(job)
    journal = journal_of(job.machine.python)
    if journal.exists() and not job.settings.dry_run and roll_back_unfinished(journal, _on_wait(job)):
        job.progress.note("rolled back an earlier install that was interrupted")


def install_wheels(job: Job, result: BuildResult, work: Path, *, no_deps: bool) -> None:
    with_dependencies = [] if no_deps else result.built
    with all_or_nothing(journal_of(job.machine.python), _on_wait(job)) as change:
        wanted = [requirement_of(spec) for spec in result.for_pip]
        for built in with_dependencies:
            wanted += _dependencies_of(job, built, result)
        missing = wanted if job.pip.is_on("upgrade") else unmet(job, wanted, no_deps=no_deps)
        for spec in result.for_pip:
            if not spec.listed and requirement_of(spec) not in missing:
                job.progress.note(f"{spec} is installed already")
        if missing or result.built:
            job.progress.stage("installing")
        if missing:
            # One call, so that pip resolves and downloads everything before it changes anything.
            # It gets only the metadata of the built wheels, which the next call replaces with the wheels.
            lines = [
                line for built in with_dependencies for line in _requirement_lines(job, built, result, work)
            ]
            lines += map(pip_line, result.for_pip)
            options = ["--no-deps"] if no_deps else []
            run_pip(job, job.python, ["install", *options], lines, work, change)
        if result.built:
            # Forced, since pip skips a wheel whose version is installed already.
            wheels = [built.wheel.path.absolute().as_uri() for built in result.built]
            run_pip(job, job.python, ["install", "--no-deps", "--force-reinstall"], wheels, work, change)
        for built in result.built:
            record_install(job, built, change, no_deps=no_deps)
        change.note()  # or a rollback after a kill would take the new RECORD for another tool's install


def _on_wait(job: Job) -> Callable[[], None]:
    return lambda: job.progress.stage(f"waiting for another install into {job.machine.python.prefix}")


def _dependencies_of(job: Job, built: BuiltPackage, result: BuildResult) -> list[Requirement]:
    python = job.machine.python
    declared = applicable_requirements(built.wheel.requirements, python, built.source.spec.extras)
    return job.pip.overridden(expand_extras(declared, result.requirements, python))


def _requirement_lines(job: Job, built: BuiltPackage, result: BuildResult, work: Path) -> list[str]:
    """Extras are spelt out: given `name[extra] @ file`, pip still looks on the index for a plain `name`."""
    wheel = built.wheel
    names = result.requirements.keys()
    wheel = replace(wheel, requirements=tuple(_without_url(line, names) for line in wheel.requirements))
    fields = [(key, value) for key, value in wheel.metadata.items() if key.lower() in _RESOLVER_FIELDS]
    fields += [("Requires-Dist", line) for line in wheel.requirements]
    path = write_metadata_wheel(work, wheel.dist_info, fields)
    line = f"{wheel.name} @ {path.absolute().as_uri()}"
    if result.requires_hashes:  # then the user has listed everything that the extras need
        return [f"{line} --hash=sha256:{file_digest(path)}"]
    always = applicable_requirements(built.wheel.requirements, job.machine.python)
    for_extras = (wanted for wanted in _dependencies_of(job, built, result) if wanted not in always)
    return [line, *(_without_url(str(wanted), names) for wanted in for_extras)]


def _without_url(line: str, built_names: Collection[str]) -> str:
    """pip would take the URL of a source and the wheel built from it for two conflicting packages."""
    with suppress(InvalidRequirement):
        requirement = Requirement(line)
        if requirement.url and canonicalize_name(requirement.name) in built_names:
            requirement.url = None
            return str(requirement)
    return line

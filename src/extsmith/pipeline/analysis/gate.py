"""What `install` learns from reading a source: warnings before the build, and advice after it has failed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import replace

from extsmith.diagnose.source import refined
from extsmith.fetch.sources import SourceFetcher
from extsmith.knowledge.libraries import SystemLibrary, libraries
from extsmith.model.cause import Cause, Fix
from extsmith.model.errors import ExtsmithError
from extsmith.model.explanation import ExplainedError
from extsmith.model.needs import Needs
from extsmith.model.spec import ConfigSettings
from extsmith.model.toolchain import Toolchain
from extsmith.model.verdict import Problem
from extsmith.pipeline.analysis.alternatives import Alternatives
from extsmith.pipeline.analysis.build_config import build_config_for
from extsmith.pipeline.analysis.mendable import is_mended
from extsmith.pipeline.analysis.source_analysis import SourceAnalysis
from extsmith.pipeline.job import Job
from extsmith.pipeline.plan import PlannedPackage
from extsmith.project.notes import noted_source
from extsmith.project.reader import read_project

Variables = Iterable[tuple[str, str]]  # what the build gets beyond this process's own
_SECONDS_FOR_AN_OFFER = 15
_UNSYNCHRONISED = re.compile(rb"__(shfl(_up|_down|_xor)?|ballot|any|all)\s*\(")
_DECLARED = ("python", "torch")  # the subjects of `Requires-Python` and of a pin of torch
_MAX_WARNINGS = 5
_MAX_CAUSES, _MAX_PLACES = 6, 3
_latest: list[tuple[object, SourceAnalysis]] = []  # the questions below come one after another


def examined(
    job: Job,
    item: PlannedPackage,
    settings: ConfigSettings,
    variables: Variables = (),
    toolchain: Toolchain | None = None,
    *,
    no_deps: bool = True,
) -> SourceAnalysis:
    source = item.source
    assert source.top and source.project
    noted = noted_source(source.project, item.name, job.settings, settings)
    config = build_config_for(
        job.machine, job.settings, settings, {**noted.variables, **os.environ, **dict(variables)}, toolchain
    )
    analysis = SourceAnalysis(
        spec=source.spec,
        name=item.name,
        top=source.top,
        project=source.project,
        machine=job.machine,
        config=config,
        may_mend=not (job.settings.no_mend or source.spec.editable),
        with_dependencies=not no_deps,
        cache=None if source.spec.editable or job.settings.rebuild else job.cache,
    )
    # A source whose files have changed is a new object.
    for earlier_source, earlier in _latest:
        if earlier_source is source and earlier.config == config:
            return earlier.again(with_dependencies=not no_deps)
    _latest[:] = [(source, analysis)]
    return analysis


def first_needs(item: PlannedPackage) -> Needs:
    """For the first try. A standard that the scripts mention may be meant for only some of the files."""
    assert item.project
    return replace(item.project.needs, standard=None)


def suspected_needs(job: Job, item: PlannedPackage, needs: Needs) -> Needs:
    """With the tools and the standard that reading the source suggests, for a build that has failed."""
    assert item.source.project
    analysis = examined(job, item, item.config_settings)
    mentioned = read_project(item.source.project, item.source.top).needs.standard
    needs = replace(needs, standard=max(filter(None, (needs.standard, mentioned)), default=None))
    return refined(needs, analysis.source_scan, analysis.config)


def files_wanted(
    job: Job, item: PlannedPackage, settings: ConfigSettings, variables: Variables = ()
) -> tuple[str, ...]:
    """Headers as they are included, and files that the scripts name from the project's folder."""
    analysis = examined(job, item, settings, variables)
    source_scan, prefix = (
        analysis.source_scan,
        "".join(f"{part}/" for part in analysis.project.relative_to(analysis.top).parts),
    )
    named = {each.name for each in (*source_scan.absent_sources, *source_scan.recipe.absent_inputs)}
    causes = (problem.cause for problem in analysis.as_it_is if problem.cause.confidence == "high")
    files = (file for cause in causes if cause.remedy for file in cause.remedy.files)
    return tuple(file.removeprefix(prefix) if file in named else file for file in files)


def libraries_wanted(
    job: Job, item: PlannedPackage, settings: ConfigSettings, variables: Variables = ()
) -> tuple[SystemLibrary, ...]:
    causes = (
        problem.cause
        for problem in examined(job, item, settings, variables).as_it_is
        if problem.severity == "handled"
    )
    names = {name for cause in causes if cause.remedy for name in cause.remedy.libraries}
    return tuple(library for library in libraries() if library.name in names)


def _has_old_intrinsics(analysis: SourceAnalysis) -> bool:
    """The index cannot show that these are gone. Mending tells which of them have no safe rewrite."""
    files = analysis.source_scan.unit_of if analysis.config.cuda else ()
    return any(_UNSYNCHRONISED.search((analysis.top / file).read_bytes()) for file in files)


def blocked(problems: list[Problem]) -> ExtsmithError:
    """Each fix is given once, and each cause with its first few places."""
    told: set[Fix] = set()
    causes = []
    for cause in (problem.cause for problem in problems[:_MAX_CAUSES]):
        fixes = tuple(fix for fix in cause.fixes if fix not in told)
        told.update(fixes)
        causes.append(replace(cause, evidence=cause.evidence[:_MAX_PLACES], fixes=fixes))
    return ExtsmithError(*causes)


def _problems(job: Job, analysis: SourceAnalysis) -> list[Problem]:
    # Planning the mends takes time, and `install` tells of them itself.
    is_blocked = any(each.severity == "blocking" for each in analysis.as_it_is)
    in_full = is_blocked or job.settings.dry_run or _has_old_intrinsics(analysis)
    return analysis.problems if in_full else analysis.as_it_is


def _blocked_by(
    job: Job, item: PlannedPackage, analysis: SourceAnalysis, blocking: list[Problem]
) -> ExtsmithError:
    """With the ways out: an older environment, or another revision."""
    fetcher = SourceFetcher(job.pip, job.machine.python, job.cache)
    others = Alternatives(analysis)
    may_search = others.objections and not job.settings.fit
    search = (
        others.search(fetcher, item.folder / "revisions", is_private=False, seconds=_SECONDS_FOR_AN_OFFER)
        if may_search
        else None
    )
    if len(blocking) > _MAX_CAUSES:
        job.progress.warn(f"{item.name} has {len(blocking)} problems; `extsmith check` lists them all")
    return blocked(others.advised(blocking, search))


def with_source_causes(job: Job, item: PlannedPackage, failure: ExplainedError) -> ExtsmithError:
    """A build stops at its first error. Where that bears out what reading foresaw, all of that is told."""
    if job.lock.is_repeating:
        return failure
    analysis = examined(job, item, item.config_settings)
    blocking = [problem for problem in _problems(job, analysis) if problem.severity == "blocking"]
    said = "\n".join(
        text for cause in failure.causes for text in (cause.summary, *(each.text for each in cause.evidence))
    )
    codes = {cause.code for cause in failure.causes}
    is_borne_out = any(each.cause.code in codes or each.subject in said for each in blocking)
    # A script that failed to download a ready wheel would have had to build, so both are told.
    if not is_borne_out and not (blocking and failure.causes[0].code == "network-failure"):
        return failure
    foreseen = _blocked_by(job, item, analysis, blocking).causes
    return ExtsmithError(*foreseen, *(() if is_borne_out else failure.causes[:1]), log=failure.log)


def stop_if_blocked(
    job: Job,
    item: PlannedPackage,
    toolchain: Toolchain | None,
    settings: ConfigSettings,
    variables: Variables = (),
    *,
    no_deps: bool = True,
) -> None:
    """A real build stops only for what the project declares. Of the rest the build itself is the judge."""
    analysis = examined(job, item, settings, variables, toolchain, no_deps=no_deps)
    problems = _problems(job, analysis)
    blocking = [problem for problem in problems if problem.severity == "blocking"]
    if any(job.settings.dry_run or each.subject in _DECLARED for each in blocking):
        raise _blocked_by(job, item, analysis, blocking)
    for cause in (each.cause for each in blocking[:_MAX_WARNINGS]):
        job.progress.warn(f"{item.name} may not build: {_first_place(cause)}{cause.summary}")
    for cause in (each.cause for each in problems if job.settings.dry_run and is_mended(each)):
        job.progress.note(f"would mend {_first_place(cause)}{cause.summary}")
    unmended = [each.cause for each in problems if each.cause.code == "torch-too-new" and each.cause.fixes]
    for cause in unmended[:1] if job.settings.dry_run and not analysis.may_mend else ():
        way_out = ": ".join((cause.fixes[0].summary, *cause.fixes[0].commands[:1]))
        job.progress.warn(f"{item.name} may not build: {_first_place(cause)}{cause.summary}; {way_out}")
    doubts = [
        each.cause
        for each in problems
        if each.severity == "warning"
        and each.cause.code in ("torch-too-old", "cuda-too-old", "rocm-source-unsupported")
    ]
    for cause in doubts[:_MAX_WARNINGS]:
        job.progress.warn(f"{item.name} may not build: {_first_place(cause)}{cause.summary}")


def _first_place(cause: Cause) -> str:
    return "".join(f"{each.file}:{each.line}: " for each in cause.evidence[:1])

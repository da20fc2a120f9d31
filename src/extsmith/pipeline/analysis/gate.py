"""What `install` learns from reading a source: warnings before the build, and advice after it has failed."""

from __future__ import annotations

import re
from dataclasses import replace

from extsmith.diagnose.source import refined
from extsmith.fetch.sources import SourceFetcher
from extsmith.model.cause import Cause, Fix
from extsmith.model.errors import ExtsmithError
from extsmith.model.explanation import ExplainedError
from extsmith.model.needs import Needs
from extsmith.model.verdict import Problem
from extsmith.pipeline.analysis.alternatives import Alternatives
from extsmith.pipeline.analysis.build_config import build_config_for
from extsmith.pipeline.analysis.source_analysis import SourceAnalysis
from extsmith.pipeline.job import Job
from extsmith.pipeline.packages import PreparedPackage, SourcePackage
from extsmith.project.notes import noted_source
from extsmith.project.reader import read_project

_SECONDS_FOR_AN_OFFER = 15
_UNSYNCHRONISED = re.compile(rb"__(shfl(_up|_down|_xor)?|ballot|any|all)\s*\(")
_DECLARED = ("python", "torch")  # the subjects of `Requires-Python` and of a pin of torch
_MAX_WARNINGS = 5
_MAX_CAUSES, _MAX_PLACES = 6, 3


def analyse(job: Job, package: SourcePackage, *, no_deps: bool) -> SourceAnalysis:
    source, settings = package.source, job.settings
    noted = noted_source(source.project, package.name, settings, package.config_settings)
    variables = dict(noted.note.variables) | settings.environ
    return SourceAnalysis(
        spec=source.spec,
        name=package.name,
        top=source.top,
        project=source.project,
        machine=job.machine,
        config=build_config_for(job.machine, settings, package.config_settings, variables),
        may_mend=not (settings.no_mend or source.spec.editable),
        with_dependencies=not no_deps,
    )


def suspected_needs(package: PreparedPackage, needs: Needs) -> Needs:
    """Adds the tools and the C++ standard that static analysis suggests, for a build that has failed."""
    mentioned = read_project(package.source.project, package.source.top).needs.standard
    needs = replace(needs, standard=max(filter(None, (needs.standard, mentioned)), default=None))
    return refined(needs, package.analysis.source_scan, package.analysis.config)


def missing_files(analysis: SourceAnalysis) -> list[str]:
    """Headers as they are included, and files as the scripts name them from the project's folder."""
    source_scan = analysis.source_scan
    prefix = "".join(f"{part}/" for part in analysis.project.relative_to(analysis.top).parts)
    named = {file.name for file in (*source_scan.absent_sources, *source_scan.recipe.absent_inputs)}
    causes = (problem.cause for problem in analysis.as_it_is if problem.cause.confidence == "high")
    files = (file for cause in causes if cause.remedy for file in cause.remedy.files)
    return [file.removeprefix(prefix) if file in named else file for file in files]


def missing_libraries(analysis: SourceAnalysis) -> set[str]:
    causes = (problem.cause for problem in analysis.as_it_is if problem.severity == "handled")
    return {name for cause in causes if cause.remedy for name in cause.remedy.libraries}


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
    job: Job, package: SourcePackage, analysis: SourceAnalysis, blocking: list[Problem]
) -> ExtsmithError:
    """With the ways out: an older environment, or another revision."""
    fetcher = SourceFetcher(job.pip, job.machine.python, job.cache)
    others = Alternatives(analysis)
    may_search = others.objections and not job.settings.fit
    search = (
        others.search(fetcher, package.folder / "revisions", is_private=False, seconds=_SECONDS_FOR_AN_OFFER)
        if may_search
        else None
    )
    if len(blocking) > _MAX_CAUSES:
        job.progress.warn(f"{package.name} has {len(blocking)} problems; `extsmith check` lists them all")
    return blocked(others.advised(blocking, search))


def with_source_causes(job: Job, package: PreparedPackage, failure: ExplainedError) -> ExtsmithError:
    """A build stops at its first error. Where that bears out what reading foresaw, all of that is told."""
    if job.lock.is_repeating:
        return failure
    analysis = package.analysis
    blocking = [problem for problem in _problems(job, analysis) if problem.severity == "blocking"]
    said = "\n".join(
        text for cause in failure.causes for text in (cause.summary, *(each.text for each in cause.evidence))
    )
    codes = {cause.code for cause in failure.causes}
    is_borne_out = any(each.cause.code in codes or each.subject in said for each in blocking)
    # A script that failed to download a ready wheel would have had to build, so both are told.
    if not is_borne_out and not (blocking and failure.causes[0].code == "network-failure"):
        return failure
    foreseen = _blocked_by(job, package, analysis, blocking).causes
    return ExtsmithError(*foreseen, *(() if is_borne_out else failure.causes[:1]), log=failure.log)


def report_problems(job: Job, package: SourcePackage, analysis: SourceAnalysis) -> None:
    """Warns of likely failures. A real build is stopped only by a requirement that the project declares."""
    problems = _problems(job, analysis)
    blocking = [problem for problem in problems if problem.severity == "blocking"]
    if any(job.settings.dry_run or each.subject in _DECLARED for each in blocking):
        raise _blocked_by(job, package, analysis, blocking)
    for cause in (each.cause for each in blocking[:_MAX_WARNINGS]):
        job.progress.warn(f"{package.name} may not build: {_first_place(cause)}{cause.summary}")
    for cause in (each.cause for each in problems if job.settings.dry_run and analysis.may_mend and each.mends):
        job.progress.note(f"would mend {_first_place(cause)}{cause.summary}")
    unmended = [each.cause for each in problems if each.cause.code == "torch-too-new" and each.cause.fixes]
    for cause in unmended[:1] if job.settings.dry_run and not analysis.may_mend else ():
        way_out = ": ".join((cause.fixes[0].summary, *cause.fixes[0].commands[:1]))
        job.progress.warn(f"{package.name} may not build: {_first_place(cause)}{cause.summary}; {way_out}")
    doubts = [
        each.cause
        for each in problems
        if each.severity == "warning"
        and each.cause.code in ("torch-too-old", "cuda-too-old", "rocm-source-unsupported")
    ]
    for cause in doubts[:_MAX_WARNINGS]:
        job.progress.warn(f"{package.name} may not build: {_first_place(cause)}{cause.summary}")


def _first_place(cause: Cause) -> str:
    return "".join(f"{each.file}:{each.line}: " for each in cause.evidence[:1])

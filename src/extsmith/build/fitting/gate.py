"""What `install` learns from reading a source: warnings before the build, and advice after it has failed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import replace

from extsmith.build.fitting.alternatives import Alternatives
from extsmith.build.fitting.examination import Examination
from extsmith.build.fitting.mendable import is_mended
from extsmith.build.fitting.premises import premises_for
from extsmith.build.job import Job
from extsmith.build.plan import Item
from extsmith.judge.source import refined
from extsmith.knowledge.libraries import Library, libraries
from extsmith.model.cause import Cause, Fix
from extsmith.model.errors import ExtsmithError
from extsmith.model.explanation import ExplainedError
from extsmith.model.needs import Needs
from extsmith.model.spec import ConfigSettings
from extsmith.model.toolchain import Toolchain
from extsmith.model.verdict import Problem
from extsmith.obtain.sources import Obtainer
from extsmith.source.noted import noted_source
from extsmith.source.project import read_project

Variables = Iterable[tuple[str, str]]  # what the build gets beyond this process's own
_SECONDS_FOR_AN_OFFER = 15
_UNSYNCHRONISED = re.compile(rb"__(shfl(_up|_down|_xor)?|ballot|any|all)\s*\(")
_DECLARED = ("python", "torch")  # the subjects of `Requires-Python` and of a pin of torch
_MOST_WARNINGS = 5
_MOST_CAUSES, _MOST_PLACES = 6, 3
_latest: list[tuple[object, Examination]] = []  # the questions below come one after another


def examined(
    job: Job,
    item: Item,
    settings: ConfigSettings,
    variables: Variables = (),
    toolchain: Toolchain | None = None,
    *,
    no_deps: bool = True,
) -> Examination:
    source = item.source
    assert source.top and source.project
    noted = noted_source(source.project, item.name, job.settings, settings)
    premises = premises_for(
        job.machine, job.settings, settings, {**noted.variables, **os.environ, **dict(variables)}, toolchain
    )
    examination = Examination(
        spec=source.spec,
        name=item.name,
        top=source.top,
        project=source.project,
        machine=job.machine,
        premises=premises,
        may_mend=not (job.settings.no_mend or source.spec.editable),
        with_dependencies=not no_deps,
        cache=None if source.spec.editable or job.settings.rebuild else job.cache,
    )
    # A source whose files have changed is a new object.
    for earlier_source, earlier in _latest:
        if earlier_source is source and earlier.premises == premises:
            return earlier.again(with_dependencies=not no_deps)
    _latest[:] = [(source, examination)]
    return examination


def first_needs(item: Item) -> Needs:
    """For the first try. A standard that the scripts mention may be meant for only some of the files."""
    assert item.project
    return replace(item.project.needs, standard=None)


def suspected_needs(job: Job, item: Item, needs: Needs) -> Needs:
    """With the tools and the standard that reading the source suggests, for a build that has failed."""
    assert item.source.project
    examination = examined(job, item, item.config_settings)
    mentioned = read_project(item.source.project, item.source.top).needs.standard
    needs = replace(needs, standard=max(filter(None, (needs.standard, mentioned)), default=None))
    return refined(needs, examination.survey, examination.premises)


def files_wanted(
    job: Job, item: Item, settings: ConfigSettings, variables: Variables = ()
) -> tuple[str, ...]:
    """Headers as they are included, and files that the scripts name from the project's folder."""
    examination = examined(job, item, settings, variables)
    survey, prefix = (
        examination.survey,
        "".join(f"{part}/" for part in examination.project.relative_to(examination.top).parts),
    )
    named = {each.name for each in (*survey.absent_sources, *survey.recipe.absent_inputs)}
    causes = (problem.cause for problem in examination.as_it_is if problem.cause.confidence == "high")
    files = (file for cause in causes if cause.remedy for file in cause.remedy.files)
    return tuple(file.removeprefix(prefix) if file in named else file for file in files)


def libraries_wanted(
    job: Job, item: Item, settings: ConfigSettings, variables: Variables = ()
) -> tuple[Library, ...]:
    causes = (
        problem.cause
        for problem in examined(job, item, settings, variables).as_it_is
        if problem.standing == "handled"
    )
    names = {name for cause in causes if cause.remedy for name in cause.remedy.libraries}
    return tuple(library for library in libraries() if library.name in names)


def _has_old_intrinsics(examination: Examination) -> bool:
    """The index cannot show that these are gone. Mending tells which of them have no safe rewrite."""
    files = examination.survey.unit_of if examination.premises.cuda else ()
    return any(_UNSYNCHRONISED.search((examination.top / file).read_bytes()) for file in files)


def blocked(problems: list[Problem]) -> ExtsmithError:
    """Each fix is given once, and each cause with its first few places."""
    told: set[Fix] = set()
    causes = []
    for cause in (problem.cause for problem in problems[:_MOST_CAUSES]):
        fixes = tuple(fix for fix in cause.fixes if fix not in told)
        told.update(fixes)
        causes.append(replace(cause, evidence=cause.evidence[:_MOST_PLACES], fixes=fixes))
    return ExtsmithError(*causes)


def _problems(job: Job, examination: Examination) -> list[Problem]:
    # Planning the mends takes time, and `install` tells of them itself.
    is_blocked = any(each.standing == "blocking" for each in examination.as_it_is)
    in_full = is_blocked or job.settings.dry_run or _has_old_intrinsics(examination)
    return examination.problems if in_full else examination.as_it_is


def _blocked_by(job: Job, item: Item, examination: Examination, blocking: list[Problem]) -> ExtsmithError:
    """With the ways out: an older environment, or another revision."""
    obtainer = Obtainer(job.pip, job.machine.python, job.cache)
    others = Alternatives(examination)
    may_search = others.objections and not job.settings.fit
    search = (
        others.search(obtainer, item.folder / "revisions", is_private=False, seconds=_SECONDS_FOR_AN_OFFER)
        if may_search
        else None
    )
    if len(blocking) > _MOST_CAUSES:
        job.progress.warn(f"{item.name} has {len(blocking)} problems; `extsmith check` lists them all")
    return blocked(others.advised(blocking, search))


def with_source_causes(job: Job, item: Item, failure: ExplainedError) -> ExtsmithError:
    """A build stops at its first error. Where that bears out what reading foresaw, all of that is told."""
    if job.lock.is_repeating:
        return failure
    examination = examined(job, item, item.config_settings)
    blocking = [problem for problem in _problems(job, examination) if problem.standing == "blocking"]
    said = "\n".join(
        text for cause in failure.causes for text in (cause.summary, *(each.text for each in cause.evidence))
    )
    codes = {cause.code for cause in failure.causes}
    is_borne_out = any(each.cause.code in codes or each.subject in said for each in blocking)
    # A script that failed to download a ready wheel would have had to build, so both are told.
    if not is_borne_out and not (blocking and failure.causes[0].code == "network-failure"):
        return failure
    foreseen = _blocked_by(job, item, examination, blocking).causes
    return ExtsmithError(*foreseen, *(() if is_borne_out else failure.causes[:1]), log=failure.log)


def stop_if_blocked(
    job: Job,
    item: Item,
    toolchain: Toolchain | None,
    settings: ConfigSettings,
    variables: Variables = (),
    *,
    no_deps: bool = True,
) -> None:
    """A real build stops only for what the project declares. Of the rest the build itself is the judge."""
    examination = examined(job, item, settings, variables, toolchain, no_deps=no_deps)
    problems = _problems(job, examination)
    blocking = [problem for problem in problems if problem.standing == "blocking"]
    if any(job.settings.dry_run or each.subject in _DECLARED for each in blocking):
        raise _blocked_by(job, item, examination, blocking)
    for cause in (each.cause for each in blocking[:_MOST_WARNINGS]):
        job.progress.warn(f"{item.name} may not build: {_first_place(cause)}{cause.summary}")
    for cause in (each.cause for each in problems if job.settings.dry_run and is_mended(each)):
        job.progress.note(f"would mend {_first_place(cause)}{cause.summary}")
    unmended = [each.cause for each in problems if each.cause.code == "torch-too-new" and each.cause.fixes]
    for cause in unmended[:1] if job.settings.dry_run and not examination.may_mend else ():
        way_out = ": ".join((cause.fixes[0].summary, *cause.fixes[0].commands[:1]))
        job.progress.warn(f"{item.name} may not build: {_first_place(cause)}{cause.summary}; {way_out}")
    doubts = [
        each.cause
        for each in problems
        if each.standing == "warning"
        and each.cause.code in ("torch-too-old", "cuda-too-old", "rocm-source-unsupported")
    ]
    for cause in doubts[:_MOST_WARNINGS]:
        job.progress.warn(f"{item.name} may not build: {_first_place(cause)}{cause.summary}")


def _first_place(cause: Cause) -> str:
    return "".join(f"{each.file}:{each.line}: " for each in cause.evidence[:1])

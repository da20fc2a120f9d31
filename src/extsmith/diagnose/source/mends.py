"""Gives each problem the mends that fix it, and reports the problems that only the mend rules can see."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from extsmith.diagnose.finding import Finding
from extsmith.diagnose.fixes import fixes_for
from extsmith.diagnose.source.context import CheckContext
from extsmith.model.cause import Cause, Confidence, Evidence, Fix, Remedy
from extsmith.model.check_result import SEVERITIES, Problem
from extsmith.model.mends import Mend, Unmended
from extsmith.model.source_scan import SourceScan

_INSTALL_MENDS = Fix(
    "`extsmith install` mends this in its private copy, and `extsmith port` prints the patch", kind="mend"
)
_SCRIPTS = (".py", ".pyx", ".pxd", ".pxi", ".cmake", "CMakeLists.txt", ".toml", ".cfg")


def is_needed(place: Mend | Unmended, source_scan: SourceScan) -> bool | None:
    """Whether this build uses the old code. None if that is uncertain."""
    if place.file.endswith(_SCRIPTS):
        return True
    return place.name not in source_scan.unneeded_names and source_scan.compiles(place.file, place.line)


def _fixes(mend: Mend, problem: Problem) -> bool:
    """The index and the rules may spell a name differently, as with at::IntList and c10::IntList."""
    if "." in problem.subject:  # a header
        return mend.name == problem.subject
    names = (mend.name.rpartition("::")[2], *mend.removed_names)
    return mend.code == problem.cause.code and problem.subject.rpartition("::")[2] in names


def _mended(problem: Problem, mends: list[Mend], source_scan: SourceScan, advice: Fix | None) -> Problem:
    """A problem counts as mended only if that holds for every file that surely has it."""
    places = problem.cause.evidence
    certain = [place for place in places if source_scan.compiles(place.file or "", place.line or 1)]
    if not mends or not {place.file for place in certain or places[:1]} <= {mend.file for mend in mends}:
        return problem
    if advice:
        cause = replace(problem.cause, fixes=(advice, *problem.cause.fixes))
        return Problem(problem.subject, problem.severity, cause, tuple(mends))
    cause = replace(problem.cause, fixes=(_INSTALL_MENDS,))
    return Problem(
        problem.subject, "warning" if problem.severity == "warning" else "handled", cause, tuple(mends)
    )


def _problem_of_mends(mends: list[Mend], source_scan: SourceScan, advice: Fix | None) -> Problem:
    first, sure = mends[0], any(is_needed(mend, source_scan) for mend in mends)
    cause = Cause(
        first.code or "source-error",
        first.summary,
        "high" if sure else "medium",
        tuple(Evidence("", mend.line, mend.file) for mend in mends),
        (advice or _INSTALL_MENDS,),
    )
    # A rule cannot prove that the old code fails to compile, so it never blocks.
    return Problem(f"mend {first.name}", "handled" if sure and not advice else "warning", cause, tuple(mends))


def _problem_of_unmended(places: list[Unmended], context: CheckContext, is_mending: bool) -> Problem:
    first = places[0]
    evidence = tuple(Evidence("", place.line, place.file) for place in places)
    if first.requirement:
        fix = Fix(f"`extsmith install` builds it with {first.requirement}")
        cause = Cause(first.code, first.summary, "high", evidence, (fix,))
        return Problem(first.name, "handled" if is_mending else "warning", cause)
    sure = any(place.blocking and context.source_scan.compiles(place.file, place.line) for place in places)
    fixes: tuple[Fix, ...] = (Fix(first.advice),) if first.advice else ()
    fixes += fixes_for(Finding(first.code, first.summary, at_most=dict(first.at_most)), None, context.case)
    confidence: Confidence = "high" if sure else "medium"
    cause = Cause(first.code, first.summary, confidence, evidence, fixes, Remedy(at_most=first.at_most))
    return Problem(first.name, "blocking" if sure and is_mending else "warning", cause)


def with_mends(
    problems: Sequence[Problem],
    mends: Sequence[Mend],
    unmended: Sequence[Unmended],
    context: CheckContext,
    advice: Fix | None,
) -> list[Problem]:
    """`advice` says how to get the mends if `install` will not apply them, and is None if it will."""
    source_scan, subjects = context.source_scan, {problem.subject for problem in problems}
    mends = [mend for mend in mends if is_needed(mend, source_scan) is not False]
    found, explained = [], set[Mend]()
    for problem in problems:
        own = [mend for mend in mends if _fixes(mend, problem)]
        found.append(_mended(problem, own, source_scan, advice))
        explained.update(own)
    mends_by_name: dict[str, list[Mend]] = defaultdict(list)
    for mend in mends:
        if mend not in explained:
            mends_by_name[mend.name].append(mend)
    unmended_by_name: dict[str, list[Unmended]] = defaultdict(list)
    for place in unmended:
        if place.name not in subjects and is_needed(place, source_scan) is not False:
            unmended_by_name[place.name].append(place)
    found += [_problem_of_mends(group, source_scan, advice) for group in mends_by_name.values()]
    found += [_problem_of_unmended(group, context, not advice) for group in unmended_by_name.values()]
    return sorted(found, key=lambda problem: SEVERITIES.index(problem.severity))

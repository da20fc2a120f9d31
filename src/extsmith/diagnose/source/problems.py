"""All the problems of a source, and the torch releases with which it has none."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from extsmith.diagnose.source import missing_apis, missing_files, requirements, tools
from extsmith.diagnose.source.context import CheckContext
from extsmith.knowledge import versions
from extsmith.model.check_result import SEVERITIES, Problem, VersionRange
from extsmith.model.source_scan import SourceScan
from extsmith.model.version import Version, dotted

_CODES = (
    "torch-without-gpu-support",
    "submodule-missing",
    "torch-too-old",
    "torch-too-new",
    "cuda-too-old",
    "cuda-too-new",
)


def _rank(problem: Problem) -> tuple[int, int, bool]:
    code = problem.cause.code
    # A header comes before the names that it would have declared.
    return (
        SEVERITIES.index(problem.severity),
        _CODES.index(code) if code in _CODES else len(_CODES),
        "/" not in problem.subject,
    )


def problems_of(context: CheckContext) -> list[Problem]:
    found = itertools.chain(
        requirements.problems(context),
        missing_files.problems(context),
        missing_apis.problems(context),
        tools.problems(context),
    )
    distinct: dict[str, Problem] = {}
    for problem in sorted(filter(None, found), key=_rank):
        distinct.setdefault(problem.subject, problem)
    return list(distinct.values())


def _admits(source_scan: SourceScan, release: Version, *, refusal_counts: bool) -> bool:
    dated = (
        missing_apis.lifetime_of(use)
        for use in source_scan.uses
        if use.library == "torch" and (use.sure or source_scan.recipe.guessed)
    )
    pins = (pin for pin, mention in requirements.torch_pins(source_scan.recipe) if mention.sure)
    patches = [dotted((*release[:2], patch)) for patch in range(release[2] + 1)]
    return not (
        any(lifetime and missing_apis.is_absent(lifetime, release) for lifetime in dated)
        or any(not any(pin.specifier.filter(patches)) for pin in pins)
        or any(map(requirements.is_about_torch, source_scan.errors))
        or (refusal_counts and source_scan.recipe.refusal)
    )


def fitting_releases(scans: Mapping[Version, SourceScan]) -> list[Version]:
    """The minor releases of torch that have every header and name that the source needs, and that it accepts."""
    refusal_counts = not all(scan.recipe.refusal for scan in scans.values())
    return [
        release[:2]
        for release, scan in scans.items()
        if _admits(scan, release, refusal_counts=refusal_counts)
    ]


def spans(fitting: list[Version]) -> tuple[VersionRange, ...]:
    releases = (wheels.version[:2] for wheels in versions.all_torch_wheels())
    runs = [list(run) for fits, run in itertools.groupby(releases, fitting.__contains__) if fits]
    return tuple((run[0], run[-1]) for run in runs)

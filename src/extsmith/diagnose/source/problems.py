"""Everything that stands between a source and its build, and the torch releases with which nothing does."""

from __future__ import annotations

import itertools
from dataclasses import replace

from extsmith.diagnose.finding import DiagnosisContext
from extsmith.diagnose.source import absences, demands, lifetimes, tools
from extsmith.diagnose.source.context import CheckContext, SourceReader
from extsmith.knowledge import versions
from extsmith.model.environment import Torch
from extsmith.model.source_scan import BuildConfig, Recipe, SourceScan
from extsmith.model.verdict import Problem, Span
from extsmith.model.version import Version, dotted

_RELEASES_APART = 3
_SEVERITIES = ("blocking", "handled", "warning")
_CODES = (
    "torch-without-gpu-support",
    "submodule-missing",
    "torch-too-old",
    "torch-too-new",
    "cuda-too-old",
    "cuda-too-new",
)


def with_torch(config: BuildConfig, release: Version) -> BuildConfig:
    torch = config.torch
    other = Torch(
        version=release, full_version=dotted(release), variant=torch.variant, cuda=torch.cuda, rocm=torch.rocm
    )
    return replace(config, torch=other)


def _obstacle(reader: SourceReader, recipe: Recipe, config: BuildConfig) -> demands.Obstacle | None:
    """Finds what setup.py objects to by reading it again with one thing changed."""

    def goes_on(other: BuildConfig) -> bool:
        return not reader.recipe(other).refusal

    torch = config.torch
    if not config.cuda and not config.rocm:
        wheels = versions.torch_wheels(torch.version or ()) or versions.all_torch_wheels()[-1]
        if goes_on(
            replace(
                config,
                cuda=wheels.default_cuda,
                torch=replace(torch, variant="cuda", cuda=wheels.default_cuda),
            )
        ):
            return "gpu"
    if config.system != "linux" and goes_on(replace(config, system="linux")):
        return "system"
    releases = [each.version for each in versions.all_torch_wheels()]
    for release in releases[::-_RELEASES_APART] if recipe.asks_torch_version else ():
        if goes_on(with_torch(config, release)):
            return "newer torch" if release > (torch.version or ()) else "older torch"
    return None


def _rank(problem: Problem) -> tuple[int, int, bool]:
    code = problem.cause.code
    # A header comes before the names that it would have declared.
    return (
        _SEVERITIES.index(problem.severity),
        _CODES.index(code) if code in _CODES else len(_CODES),
        "/" not in problem.subject,
    )


def problems_of(
    reader: SourceReader,
    source_scan: SourceScan,
    config: BuildConfig,
    case: DiagnosisContext,
    *,
    with_dependencies: bool = True,
) -> list[Problem]:
    context = CheckContext(reader, source_scan, config, case, with_dependencies)
    obstacle = _obstacle(reader, source_scan.recipe, config) if source_scan.recipe.refusal else None
    found = itertools.chain(
        demands.problems(context, obstacle),
        absences.problems(context),
        lifetimes.problems(context),
        tools.problems(context),
    )
    distinct: dict[str, Problem] = {}
    for problem in sorted(filter(None, found), key=_rank):
        distinct.setdefault(problem.subject, problem)
    return list(distinct.values())


def _admits(source_scan: SourceScan, release: Version, *, refusal_counts: bool) -> bool:
    dated = (
        lifetimes.lifetime_of(use)
        for use in source_scan.uses
        if use.library == "torch" and (use.sure or source_scan.recipe.guessed)
    )
    pins = (pin for pin, mention in demands.torch_pins(source_scan.recipe) if mention.sure)
    patches = [dotted((*release[:2], patch)) for patch in range(release[2] + 1)]
    return not (
        any(lifetime and lifetimes.is_absent(lifetime, release) for lifetime in dated)
        or any(not any(pin.specifier.filter(patches)) for pin in pins)
        or any(map(demands.is_about_torch, source_scan.errors))
        or (refusal_counts and source_scan.recipe.refusal)
    )


def _recipes(reader: SourceReader, config: BuildConfig, releases: list[Version]) -> dict[Version, Recipe]:
    """A script that does the same for two releases is taken to do so for those between, if they are few."""
    found: dict[Version, Recipe] = {}
    waiting = [releases]
    while waiting:
        span = waiting.pop()
        for end in {span[0], span[-1]} - found.keys():
            found[end] = reader.recipe(with_torch(config, end))
        if len(span) <= len(releases) // 2 + 1 and _gist(found[span[0]]) == _gist(found[span[-1]]):
            found |= dict.fromkeys(span, found[span[0]])
        elif len(span) > 2:
            waiting += [span[: len(span) // 2 + 1], span[len(span) // 2 :]]
    return found


def _gist(recipe: Recipe) -> object:
    return recipe.units, recipe.requirements, recipe.refusal and recipe.refusal.place


def fitting_releases(reader: SourceReader, source_scan: SourceScan, config: BuildConfig) -> list[Version]:
    """The minor releases of torch that have every header and name that the source needs, and that it accepts."""
    releases = [each.version for each in versions.all_torch_wheels()]
    recipes = _recipes(reader, config, releases) if source_scan.recipe.asks_torch_version else {}
    source_scans = {
        each: reader.source_scan(with_torch(config, each), recipes.get(each, source_scan.recipe))
        for each in releases
    }
    refusal_counts = not all(each.recipe.refusal for each in source_scans.values())
    return [
        release[:2]
        for release, each in source_scans.items()
        if _admits(each, release, refusal_counts=refusal_counts)
    ]


def spans(fitting: list[Version]) -> tuple[Span, ...]:
    releases = (each.version[:2] for each in versions.all_torch_wheels())
    runs = [list(run) for fits, run in itertools.groupby(releases, fitting.__contains__) if fits]
    return tuple((run[0], run[-1]) for run in runs)

"""Squares a source's problems with what mending would change."""

from __future__ import annotations

import bisect
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from extsmith.diagnose.finding import DiagnosisContext, Finding
from extsmith.diagnose.fixes import fixes_for
from extsmith.fetch.sources import is_project
from extsmith.knowledge import api
from extsmith.model.cause import Cause, Evidence, Fix, Remedy
from extsmith.model.environment import Environment
from extsmith.model.mends import Mend, Unmended
from extsmith.model.source_scan import BuildConfig, SourceScan
from extsmith.model.spec import Spec
from extsmith.model.verdict import Problem, Severity
from extsmith.model.version import Version

if TYPE_CHECKING:
    from extsmith.mend.result import Mending
    from extsmith.system.cache import Cache

_MENDS = Fix("`extsmith install` mends this in its private copy, and `extsmith port` prints the patch")
# By the name of the rule. The others are for torch.
_CODES = {
    r"cccl|cub|thrust|atomic|shuffle|cuda|cusparse|texture": "cuda-too-new",
    r"standard|gcc": "compiler-too-new-for-source",
    r"cmake": "cmake-too-new",
    r"setuptools|resources": "packaging-tool-problem",
    r"python|numpy": "python-version-unsupported",
}
_MAX_FILES_PLANNED = 120
_UNITS_A_SIGN = 2
# Of what the rules mend and the index of names cannot show.
_SIGNS_OF_AGE = (
    ".type()",
    ".data<",
    "IntList",
    "Variable",
    "double atomicAdd",
    "__shfl(",
    "__shfl_down(",
    "__shfl_xor(",
    "__ballot(",
)
_ORDER = ("blocking", "handled", "warning")
_SCRIPTS = (".py", ".pyx", ".pxd", ".pxi", ".cmake", "CMakeLists.txt", ".toml", ".cfg")


def planned(
    top: Path,
    project: Path,
    machine: Environment,
    config: BuildConfig,
    only: frozenset[str] | None,
    *,
    cxx_only: bool = False,
    cache: Cache | None = None,
) -> Mending:
    from extsmith.mend.plan import plan_mends  # slow to import, and a source with no problem does without
    from extsmith.mend.remembered import remembered_plan
    from extsmith.mend.target import MendTarget

    target = replace(
        MendTarget.of(machine),
        torch=config.torch.version,
        cuda=config.cuda,
        builds_kernels=bool(config.cuda or config.rocm),
    )
    if cache:
        return remembered_plan(cache, top, target, project, only=only)
    return plan_mends(top, target, project, only=only, cxx_only=cxx_only)


def sample(
    source_scan: SourceScan, problems: list[Problem], texts: Iterable[tuple[str, str]]
) -> frozenset[str] | None:
    """The units of a large tree that are worth planning for, since that takes long. None for a small tree."""
    if len(source_scan.files) <= _MAX_FILES_PLANNED:
        return None
    aged = (
        each.cause for each in problems if each.severity == "blocking" or each.cause.code.endswith("too-new")
    )
    files = [each.file or "" for cause in aged for each in cause.evidence[:_UNITS_A_SIGN]]
    signs = dict.fromkeys(_SIGNS_OF_AGE, 0)
    for path, text in texts:
        for sign in [sign for sign, seen in signs.items() if seen < _UNITS_A_SIGN and sign in text]:
            signs[sign] += 1
            files.append(path)
    return frozenset(
        source_scan.unit_of[file].path if file in source_scan.unit_of else file
        for file in files
        if file in source_scan.files
    )


def _code(change: Mend) -> str:
    if change.name.startswith(("cub/", "thrust/", "nvTools")):
        return "cuda-too-new"
    return next(
        (code for pattern, code in _CODES.items() if re.search(pattern, change.rule)), "torch-too-new"
    )


def _is_built(place: Mend | Unmended, source_scan: SourceScan) -> bool | None:
    """Mending looks at every branch that the build scripts might choose, and the survey knows which they do."""
    return place.file.endswith(_SCRIPTS) or source_scan.compiles(place.file, place.line)


def _of_changes(changes: list[Mend], source_scan: SourceScan) -> Problem:
    first = changes[0]
    evidence = tuple(Evidence("", change.line, change.file) for change in changes)
    sure = any(_is_built(change, source_scan) for change in changes)
    cause = Cause(_code(first), first.summary, "high" if sure else "medium", evidence, (_MENDS,))
    return Problem(f"mend {first.name}", "handled" if sure else "warning", cause)


def _of_leftovers(leftovers: list[Unmended], source_scan: SourceScan, case: DiagnosisContext) -> Problem:
    first = leftovers[0]
    if first.requirement:
        where = (Evidence("", first.line, first.file),)
        fix = Fix(f"`extsmith install` builds it with {first.requirement}")
        return Problem(first.name, "handled", Cause(first.code, first.summary, "high", where, (fix,)))
    sure = any(each.blocking and source_scan.compiles(each.file, each.line) for each in leftovers)
    fixes: tuple[Fix, ...] = (Fix(first.advice),) if first.advice else ()
    fixes += fixes_for(Finding(first.code, first.summary, at_most=dict(first.at_most)), None, case)
    evidence = tuple(Evidence("", each.line, each.file) for each in leftovers)
    cause = Cause(
        first.code,
        first.summary,
        "high" if sure else "medium",
        evidence,
        fixes,
        Remedy(at_most=first.at_most),
    )
    return Problem(first.name, "blocking" if sure else "warning", cause)


def accounted(
    before: list[Problem],
    after: list[Problem],
    mending: Mending,
    source_scan: SourceScan,
    case: DiagnosisContext,
) -> list[Problem]:
    """`before` and `after` are the problems of the tree as it is and as mended."""
    left = {problem.subject: problem for problem in after}
    problems = []
    for problem in before:
        if problem.subject not in left:
            severity: Severity = "warning" if problem.severity == "warning" else "handled"
            problem = Problem(problem.subject, severity, replace(problem.cause, fixes=(_MENDS,)))
        elif left[problem.subject].severity != problem.severity:
            problem = left[problem.subject]
        problems.append(problem)
    told = {(each.file, each.line) for problem in before for each in problem.cause.evidence}
    subjects = {problem.subject for problem in before}
    changes: dict[str, list[Mend]] = {}
    for change in mending.changes:
        if (
            change.name not in subjects
            and (change.file, change.line) not in told
            and _is_built(change, source_scan) is not False
        ):
            changes.setdefault(change.name, []).append(change)
    leftovers: dict[str, list[Unmended]] = {}
    for leftover in mending.remaining:
        if leftover.name not in subjects and _is_built(leftover, source_scan) is not False:
            leftovers.setdefault(leftover.name, []).append(leftover)
    problems += [_of_changes(each, source_scan) for each in changes.values()]
    problems += [_of_leftovers(each, source_scan, case) for each in leftovers.values()]
    return sorted(problems, key=lambda problem: _ORDER.index(problem.severity))


def how_to_mend(spec: Spec, project: Path, system: str) -> Fix:
    if system != "linux":
        return Fix("`extsmith port` prints a patch that mends this. It needs Linux, and WSL 2 will do")
    command = shlex.join(["extsmith", "port", "--write", str(project)])
    if not is_project(project):
        return Fix("these files are compiled where they lie, so mend the folder itself", (command,))
    if spec.editable:
        return Fix("an editable install is built where it lies, so mend the folder itself first", (command,))
    return Fix("extsmith can mend this: leave out --no-mend")


def _is_by_name(problem: Problem) -> bool:
    """Mends go further than they must. Of a header or name that is gone, the survey knows if it is needed."""
    name = problem.subject.removeprefix("mend ")
    lifetime = api.torch_header(name) or api.torch_name(name)
    return is_mended(problem) and (
        problem.cause.code == "cuda-too-new" or bool(lifetime and lifetime.removed)
    )


def left_unmended(
    before: list[Problem], after: list[Problem], if_mended: list[Problem], advice: Fix
) -> list[Problem]:
    """For a source that is to be built as it is. What only mending has found is a warning."""
    left = {problem.subject for problem in after}
    problems = [
        each
        if each.subject in left
        else replace(each, cause=replace(each.cause, fixes=(advice, *each.cause.fixes)))
        for each in before
    ]
    subjects = {problem.subject for problem in before}
    for each in (each for each in if_mended if each.subject not in subjects and not _is_by_name(each)):
        fixes = (advice,) if is_mended(each) else each.cause.fixes
        problems.append(Problem(each.subject, "warning", replace(each.cause, fixes=fixes)))
    return problems


def is_mended(problem: Problem) -> bool:
    return _MENDS in problem.cause.fixes


def is_for_torch(problem: Problem) -> bool:
    files = (each.file or "" for each in problem.cause.evidence)
    return (
        problem.cause.code == "torch-too-new"
        and problem.severity != "warning"
        and not all(file.endswith(_SCRIPTS) for file in files)
    )


def needing_no_mend(
    releases: list[Version],
    plan: Callable[[BuildConfig], Mending],
    config: BuildConfig,
    source_scan: SourceScan,
) -> list[Version]:
    """The index knows names and not signatures. What a rule mends for one torch it mends for every later one."""

    def needs_one(release: Version) -> bool:
        other = replace(config, torch=replace(config.torch, version=release))
        changes = plan(other).changes
        return any(
            _code(each) == "torch-too-new" and source_scan.compiles(each.file, each.line) for each in changes
        )

    return releases[: bisect.bisect_left(releases, True, key=needs_one)]

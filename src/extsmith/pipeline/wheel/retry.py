"""Decides whether a failed build is worth another try, and with what changed."""

from __future__ import annotations

from dataclasses import dataclass, replace

from extsmith.model.cause import Cause, Fix, Remedy
from extsmith.model.explanation import ExplainedError
from extsmith.model.needs import Needs
from extsmith.model.version import dotted

MAX_TRIES = 4


@dataclass(frozen=True, kw_only=True)
class Approach:
    """All that may differ from one try to the next."""

    needs: Needs
    jobs: int
    standard: int | None = None  # for every file
    build_requirements: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()


def _with(approach: Approach, remedy: Remedy) -> Approach:
    needs = approach.needs
    standard = max(filter(None, (approach.standard, remedy.standard)), default=None)
    return replace(
        approach,
        needs=replace(
            needs,
            at_least=tuple(dict.fromkeys(needs.at_least + remedy.at_least)),
            at_most=tuple(dict.fromkeys(needs.at_most + remedy.at_most)),
            standard=max(filter(None, (needs.standard, standard)), default=None),
            build_tools=needs.build_tools | remedy.build_tools,
        ),
        jobs=max(1, approach.jobs // 2) if remedy.fewer_jobs else approach.jobs,
        standard=standard,
        build_requirements=tuple(dict.fromkeys(approach.build_requirements + remedy.build_requirements)),
        variables=tuple((dict(approach.variables) | dict(remedy.variables)).items()),
    )


def _wording(remedy: Remedy) -> str:
    changes = [f"{tool} {dotted(version)} or later" for tool, version in remedy.at_least]
    changes += [f"{tool} {dotted(version)} or earlier" for tool, version in remedy.at_most]
    changes += [f"C++{remedy.standard}"] if remedy.standard else []
    changes += [*sorted(remedy.build_tools), *remedy.build_requirements]
    changes += [f"{name}={value}" for name, value in remedy.variables]
    return ", ".join(changes + ["fewer jobs"] * remedy.fewer_jobs)


def next_approach(approach: Approach, cause: Cause) -> tuple[Approach, str] | None:
    """The next approach and what it changes. None if nothing new is left to try."""
    remedy = cause.remedy
    if not remedy or (changed := _with(approach, remedy)) == approach:
        return None
    return changed, _wording(remedy)


def without_what_was_tried(approach: Approach, failure: ExplainedError) -> ExplainedError:
    """A build requirement that has not helped is neither advised nor believed in."""
    cause = failure.causes[0]
    wanted = cause.remedy.build_requirements if cause.remedy else ()
    if not wanted or not set(wanted) <= set(approach.build_requirements):
        return failure
    fix = Fix(f"{', '.join(wanted)} was tried, and did not help. See the lines above, and the log")
    causes = (replace(cause, confidence="low", fixes=(fix,)), *failure.causes[1:])
    return ExplainedError(replace(failure.explanation, causes=causes), log=failure.log)

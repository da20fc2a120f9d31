"""The alternatives for a source that does not build here: another revision of it, or an older environment."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from pathlib import Path

from extsmith.fetch import folders
from extsmith.fetch.sources import SourceFetcher
from extsmith.model.cause import Cause, Fix
from extsmith.model.check_result import Problem
from extsmith.model.fit import RevisionSearch
from extsmith.pipeline.analysis.fit.environment import fitting_environment
from extsmith.pipeline.analysis.fit.fitter import Fitter, rules_out, switching_variables, unread_variables
from extsmith.pipeline.analysis.fit.history import search_history
from extsmith.pipeline.analysis.source_analysis import SourceAnalysis

# No other revision changes these.
_OF_THE_MACHINE = ("torch-without-gpu-support", "platform-unsupported")
_TOO_NEW = ("torch-too-new", "cuda-too-new")


@dataclass(frozen=True)
class Alternatives:
    source: SourceAnalysis

    @cached_property
    def unread_variables(self) -> list[str]:
        return unread_variables(self.source.source_scan.recipe, self.source.config, self.source.name)

    @cached_property
    def incompatibilities(self) -> list[Cause]:
        """The problems that another revision might not have."""
        if not any(
            rules_out(problem, self.source.source_scan) for problem in self.source.problems_before_mends
        ):
            return []  # without planning the mends, which is slow
        ruling = (
            problem.cause for problem in self.source.problems if rules_out(problem, self.source.source_scan)
        )
        return [cause for cause in ruling if cause.code not in _OF_THE_MACHINE]

    def search(
        self, fetcher: SourceFetcher, scratch: Path, *, is_private: bool, seconds: float = inf
    ) -> RevisionSearch | None:
        """None if there are no other revisions to read. `is_private` allows fetching into the repository."""
        source = self.source
        repository = folders.checkout_of(source.project) if source.spec.kind in ("git", "folder") else None
        if not repository and source.spec.kind != "index":
            return None
        # Older revisions will not suit a newer torch, so a search with a time limit leaves them out.
        only_newer = (
            seconds < inf
            and bool(self.incompatibilities)
            and all(cause.code in _TOO_NEW for cause in self.incompatibilities)
        )
        if repository and only_newer:
            return None
        switches = switching_variables(source.scanner, source.source_scan.recipe, source.config)

        def searched(variables: list[str]) -> tuple[RevisionSearch, Fitter]:
            fitter = Fitter(
                source.config,
                source.case,
                "/".join(source.project.relative_to(repository or source.top).parts),
                variables=variables,
                mended={problem.subject for problem in source.problems if problem.severity == "handled"},
                must_compile=bool(source.source_scan.recipe.units or variables),
                with_dependencies=source.with_dependencies,
            )
            if repository:
                may_fetch = is_private and repository.is_relative_to(scratch.parent)
                offline = fetcher.pip.offline
                return search_history(
                    repository, fitter, may_fetch=may_fetch, offline=offline, seconds=seconds
                ), fitter
            from extsmith.pipeline.analysis.fit.releases import search_releases  # slow to import

            oldest = fetcher.index.find(source.spec).version if only_newer else None
            return search_releases(
                fetcher, source.spec, fitter, scratch, not_before=oldest, seconds=seconds
            ), fitter

        search, fitter = searched([*switches, *self.unread_variables])
        known = [name for name in self.unread_variables if name in fitter.known_variables]
        if search.fit or known == self.unread_variables:
            return search
        return searched([*switches, *known])[0] if self.incompatibilities or known else None

    def _revision_fix(self, search: RevisionSearch) -> Fix:
        if not search.fit:
            what = "release" if self.source.spec.kind == "index" else "commit"
            summary = (
                f"none of the {search.read} {what}s read fits {self.source.config.torch}"
                if search.read > 1
                else f"no other {what} could be read"
            )
            return Fix(f"{summary}: {search.limit}" if search.limit else summary)
        settings = [f"-C={key}={value}" for key, value in self.source.config.config_settings]
        command = shlex.join(["extsmith", "install", str(self.source.spec), "--fit", *settings])
        return Fix(f"{search.fit.summary}. This builds it", (command,), "other-revision")

    def advised(self, problems: list[Problem], search: RevisionSearch | None) -> list[Problem]:
        """Adds the fixes for the source as a whole: an older environment, and another revision."""
        source, problems = self.source, list(problems)
        too_new = [
            problem
            for problem in problems
            if problem.severity == "blocking" and problem.cause.code in _TOO_NEW
        ]
        bounds = [
            bound for problem in too_new if problem.cause.remedy for bound in problem.cause.remedy.at_most
        ]
        if bounds and (
            older := fitting_environment(bounds, source.torch_range(), source.machine, str(source.spec))
        ):
            for problem in too_new:
                others = (fix for fix in problem.cause.fixes if fix.kind != "older-environment")
                problems[problems.index(problem)] = _with_fixes(problem, *others, older)
        if search and problems:
            summaries = {cause.summary for cause in self.incompatibilities}
            first = next(
                (number for number, problem in enumerate(problems) if problem.cause.summary in summaries), 0
            )
            offer, fixes = self._revision_fix(search), problems[first].cause.fixes
            if search.fit:  # this replaces the general advice to look for another revision
                others = (fix for fix in fixes if fix.kind != "other-revision")
                problems[first] = _with_fixes(problems[first], offer, *others)
            else:
                problems[first] = _with_fixes(problems[first], *fixes, offer)
        return problems


def _with_fixes(problem: Problem, *fixes: Fix) -> Problem:
    return replace(problem, cause=replace(problem.cause, fixes=fixes))

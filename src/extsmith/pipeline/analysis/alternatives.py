"""The ways out for a source that does not fit: another revision of it, or an older environment."""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from extsmith.fetch import folders
from extsmith.fetch.sources import SourceFetcher
from extsmith.model.cause import Cause, Fix
from extsmith.model.fit import RevisionSearch
from extsmith.model.verdict import Problem
from extsmith.pipeline.analysis.fit.environment import fitting_environment
from extsmith.pipeline.analysis.fit.fitter import Fitter, rules_out, stray_variables, switching_variables
from extsmith.pipeline.analysis.fit.history import search_history
from extsmith.pipeline.analysis.source_analysis import SourceAnalysis

# No other revision changes these.
_OF_THE_MACHINE = ("torch-without-gpu-support", "platform-unsupported")
_ONLY_NEWER_HELPS = ("torch-too-new", "cuda-too-new")


@dataclass(frozen=True)
class Alternatives:
    source: SourceAnalysis

    @cached_property
    def strays(self) -> list[str]:
        return stray_variables(self.source.source_scan.recipe, self.source.config, self.source.name)

    @cached_property
    def objections(self) -> list[Cause]:
        """What another revision might not have."""
        if not any(rules_out(each, self.source.source_scan) for each in self.source.as_it_is):
            return []  # and planning the mends is spared
        ruling = (each.cause for each in self.source.problems if rules_out(each, self.source.source_scan))
        return [cause for cause in ruling if cause.code not in _OF_THE_MACHINE]

    def search(
        self, fetcher: SourceFetcher, scratch: Path, *, is_private: bool, seconds: float = float("inf")
    ) -> RevisionSearch | None:
        """None where there are no other revisions to read. `is_private` lets it fetch into the repository."""
        repository = (
            folders.checkout_of(self.source.project) if self.source.spec.kind in ("git", "folder") else None
        )
        if not repository and self.source.spec.kind != "index":
            return None
        only_newer = bool(self.objections) and all(
            cause.code in _ONLY_NEWER_HELPS for cause in self.objections
        )
        switches = switching_variables(
            self.source.scanner, self.source.source_scan.recipe, self.source.config
        )

        def searched(variables: list[str]) -> tuple[RevisionSearch, Fitter]:
            fitter = Fitter(
                self.source.config,
                self.source.case,
                "/".join(self.source.project.relative_to(repository or self.source.top).parts),
                variables=variables,
                mended={each.subject for each in self.source.problems if each.severity == "handled"},
                must_compile=bool(self.source.source_scan.recipe.units or variables),
                with_dependencies=self.source.with_dependencies,
            )
            if repository:
                may_fetch = is_private and repository.is_relative_to(scratch.parent)
                return search_history(
                    repository, fitter, may_fetch=may_fetch, offline=fetcher.pip.offline, seconds=seconds
                ), fitter
            from extsmith.pipeline.analysis.fit.releases import search_releases

            floor = (
                fetcher.index.find(self.source.spec).version
                if only_newer and seconds < float("inf")
                else None
            )
            return search_releases(
                fetcher, self.source.spec, fitter, scratch, not_before=floor, seconds=seconds
            ), fitter

        if repository and only_newer and seconds < float("inf"):
            return None
        search, fitter = searched([*switches, *self.strays])
        known = [name for name in self.strays if name in fitter.understood]
        if search.fit or known == self.strays:
            return search
        return searched([*switches, *known])[0] if self.objections or known else None

    def _offer(self, search: RevisionSearch) -> Fix:
        torch = self.source.config.torch
        if not search.fit:
            what = "release" if self.source.spec.kind == "index" else "commit"
            none = (
                f"none of the {search.read} {what}s read fits {torch}"
                if search.read > 1
                else f"no other {what} could be read"
            )
            return Fix(f"{none}: {search.limit}" if search.limit else none)
        settings = [f"-C={key}={value}" for key, value in self.source.config.config_settings]
        command = shlex.join(["extsmith", "install", str(self.source.spec), "--fit", *settings])
        return Fix(f"{search.fit.summary}. This builds it", (command,))

    def advised(self, problems: list[Problem], search: RevisionSearch | None) -> list[Problem]:
        """With the ways out that hold for the source as a whole: an older environment, and another revision."""
        problems = list(problems)

        def advise(number: int, fixes: Iterable[Fix]) -> None:
            problems[number] = replace(
                problems[number], cause=replace(problems[number].cause, fixes=tuple(fixes))
            )

        too_new = [
            n
            for n, each in enumerate(problems)
            if each.severity == "blocking" and each.cause.code in _ONLY_NEWER_HELPS
        ]
        bounds = [bound for n in too_new if (remedy := problems[n].cause.remedy) for bound in remedy.at_most]
        if bounds and (
            older := fitting_environment(
                bounds, self.source.torch_range(), self.source.machine, str(self.source.spec)
            )
        ):
            for n in too_new:
                advise(
                    n, [*(fix for fix in problems[n].cause.fixes if "or earlier" not in fix.summary), older]
                )
        if search and problems:
            subjects = {cause.summary for cause in self.objections}
            first = next((n for n, each in enumerate(problems) if each.cause.summary in subjects), 0)
            offer, others = self._offer(search), list(problems[first].cause.fixes)
            if search.fit:  # the general advice to look for another revision has been followed
                others = [fix for fix in others if "release or commit" not in fix.summary]
            advise(first, (offer, *others) if search.fit else (*others, offer))
        return problems

"""One reading of one source for one build: its problems, and what `install` mends of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from extsmith.cxx.walk import Scans
from extsmith.diagnose.finding import DiagnosisContext
from extsmith.diagnose.source import fitting_releases, problems_of, spans
from extsmith.mend.result import Mending
from extsmith.model.environment import Environment
from extsmith.model.reading import Build
from extsmith.model.source_scan import BuildConfig, SourceScan
from extsmith.model.spec import Spec
from extsmith.model.verdict import Problem, Span
from extsmith.pipeline.analysis import mendable
from extsmith.project.scanner import SourceScanner
from extsmith.project.tree import FolderTree
from extsmith.system.cache import Cache


@dataclass(frozen=True, kw_only=True)
class SourceAnalysis:
    spec: Spec
    name: str | None
    top: Path
    project: Path
    machine: Environment
    config: BuildConfig
    may_mend: bool
    with_dependencies: bool
    cache: Cache | None = None  # for the plan of mends, where the tree is a private copy

    @cached_property
    def case(self) -> DiagnosisContext:
        traits = frozenset({"packaged", *(["rocm"] if self.config.rocm else [])})
        return DiagnosisContext(
            self.machine, Build(traits=traits), built_here=True, spec=str(self.spec), from_source=True
        )

    @cached_property
    def _scans(self) -> Scans:
        return Scans()

    @cached_property
    def scanner(self) -> SourceScanner:
        return SourceScanner(
            FolderTree(self.top), "/".join(self.project.relative_to(self.top).parts), self._scans
        )

    @cached_property
    def source_scan(self) -> SourceScan:
        return self.scanner.source_scan(self.config)

    def _problems(self, scanner: SourceScanner, source_scan: SourceScan) -> list[Problem]:
        return problems_of(
            scanner, source_scan, self.config, self.case, with_dependencies=self.with_dependencies
        )

    @cached_property
    def as_it_is(self) -> list[Problem]:
        return self._problems(self.scanner, self.source_scan)

    @cached_property
    def _mending(self) -> Mending:
        return self._planned(self.config)

    @cached_property
    def _left(self) -> list[Problem]:
        mended = self._mending.files
        return self._left_after(mended) if mended and self.as_it_is else self.as_it_is

    @cached_property
    def _if_mended(self) -> list[Problem]:
        return mendable.accounted(self.as_it_is, self._left, self._mending, self.source_scan, self.case)

    @cached_property
    def problems(self) -> list[Problem]:
        """Those that mending removes count as handled."""
        if self.may_mend and self.config.system == "linux":
            return self._if_mended
        advice = mendable.how_to_mend(self.spec, self.project, self.config.system)
        return mendable.left_unmended(self.as_it_is, self._left, self._if_mended, advice)

    @cached_property
    def _sample(self) -> frozenset[str] | None:
        tree = self.scanner.tree
        scans = ((path, self._scans.of(tree, path)) for path in sorted(self.source_scan.files))
        return mendable.sample(
            self.source_scan, self.as_it_is, ((path, each.text) for path, each in scans if each)
        )

    def _planned(self, config: BuildConfig) -> Mending:
        return mendable.planned(self.top, self.project, self.machine, config, self._sample, cache=self.cache)

    def _planned_for_range(self, config: BuildConfig) -> Mending:
        """It is asked for several releases, and only compiled files bear on the answer."""
        only = self.source_scan.files if self._sample is None else self._sample
        return mendable.planned(self.top, self.project, self.machine, config, only, cxx_only=True)

    def _left_after(self, mended: Mapping[str, bytes]) -> list[Problem]:
        """A problem that is mended in a sample of the units is taken to be mended in all."""

        def problems(tree: FolderTree) -> list[Problem]:
            scanner = SourceScanner(tree, self.scanner.project, self._scans)
            recipe = scanner.recipe(self.config)
            units = tuple(unit for unit in recipe.units if self._sample is None or unit.path in self._sample)
            return self._problems(scanner, scanner.source_scan(self.config, replace(recipe, units=units)))

        left = problems(FolderTree(self.top, mended))
        if self._sample is None:
            return left
        sampled = {each.subject for each in problems(FolderTree(self.top))}
        return [*left, *(each for each in self.as_it_is if each.subject not in sampled)]

    def torch_range(self) -> tuple[Span, ...] | None:
        if not self.source_scan.files and not self.source_scan.recipe.refusal:
            return None
        fitting = fitting_releases(self.scanner, self.source_scan, self.config)
        here = (self.config.torch.version or ())[:2]
        if here in fitting and any(map(mendable.is_for_torch, self._if_mended)):
            fitting = mendable.needing_no_mend(
                fitting, self._planned_for_range, self.config, self.source_scan
            )
        return spans(fitting)

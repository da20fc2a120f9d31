"""Builds and verifies everything that was asked for, and the extensions that it depends on.

Nothing here changes the target. What later builds and checks need goes into a staging layer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extsmith.binary.elf import libraries_in
from extsmith.binary.wheel import read_wheel
from extsmith.fetch.sources import SourceFetcher
from extsmith.fetch.specs import parse_spec
from extsmith.model.errors import BlockedError, UsageError
from extsmith.model.explanation import ExplainedError
from extsmith.model.spec import ConfigSettings, Spec
from extsmith.pipeline.analysis.gate import with_source_causes
from extsmith.pipeline.dependencies import Dependencies
from extsmith.pipeline.job import Job
from extsmith.pipeline.layer import Layer
from extsmith.pipeline.notes.noted import NotedBuild
from extsmith.pipeline.plan import (
    InstallPlan,
    PlannedPackage,
    Planner,
    check_torch_pin,
    pip_line,
    requirement_of,
)
from extsmith.pipeline.prepare import Preparer
from extsmith.pipeline.records import Built
from extsmith.pipeline.wheel.editable import building_in_place
from extsmith.pipeline.wheel.maker import WheelMaker, unpacked
from extsmith.pipeline.wheel.verify import UnpackedWheel, check_loading
from extsmith.probe.packages import applying
from extsmith.system.files import digest_of, remove
from extsmith.toolchain.libraries import provided


class Builder:
    def __init__(self, job: Job, work: Path, *, no_deps: bool, config_settings: ConfigSettings) -> None:
        self.job = job
        fetcher = SourceFetcher(job.pip, job.machine.python, job.cache, with_history=job.settings.fit)
        self.preparer = Preparer(job, fetcher, config_settings, no_deps)
        self.planner = Planner(job, work, fetcher, self.preparer.prepare, no_deps=no_deps)
        self.try_wheel: Callable[[UnpackedWheel, Callable[[UnpackedWheel], None]], None] = (
            lambda wheel, verify: verify(wheel)
        )
        self.staging = Layer(job, work / "staging")
        self.no_deps = no_deps
        self.built: list[Built] = []
        self._unstaged: list[Built] = []
        self._waiting: dict[str, PlannedPackage] = {}
        self._begun: set[str] = set()
        self._finished: set[str] = set()
        self._examined: set[str] = set()
        self._dependencies = Dependencies(job, self.planner.fetcher)
        self._undeclared: list[Requirement] = []
        self._hashed = False

    def build(self, plan: InstallPlan) -> list[Built]:
        self._waiting |= {canonicalize_name(item.name): item for item in plan.items}
        self._hashed = plan.hashed
        as_listed, installed = self.no_deps or self._hashed, self.staging.installed
        lacking = [spec for spec in plan.for_pip if not installed.satisfies(requirement_of(spec))]
        # One that depends on an extension has to wait for it.
        ready = [spec for spec in lacking if as_listed or not self._extensions_for(requirement_of(spec))]
        if ready and self._waiting:
            # A setup.py may import any of them without saying so.
            self.job.progress.stage(f"fetching {', '.join(map(str, ready))}")
            self.staging.install(map(pip_line, ready), *["--no-deps"] * as_listed)
        while self._waiting:
            self._build(next(iter(self._waiting.values())))
        plan.for_pip += [
            _listed(each) for each in self._undeclared if canonicalize_name(each.name) not in self._begun
        ]
        return self.built

    def pins_of_others(self, layer: Layer) -> list[str]:
        """Those of its packages that were not built here."""
        return [pin for pin in layer.pins if canonicalize_name(pin.partition("==")[0]) not in self._finished]

    def stage_others(self, plan: InstallPlan) -> None:
        """Completes the staging layer with what was left to pip."""
        self._stage_built()
        installed = self.staging.installed
        if lacking := [spec for spec in plan.for_pip if not installed.satisfies(requirement_of(spec))]:
            self.job.progress.stage(f"fetching {', '.join(map(str, lacking))}")
            self.staging.install(map(pip_line, lacking), *["--no-deps"] * self.no_deps)

    def _build(self, item: PlannedPackage) -> None:
        name = canonicalize_name(item.name)
        self._waiting.pop(name, None)
        if name in self._begun:
            return
        self._begun.add(name)
        if not item.project:
            product = self._given_wheel(item)
        else:
            self._build_extensions_among(applying(item.project.build_requirements, self.job.machine.python))
            self._stage_built()
            product = self._make(item)
        built = Built(
            source=item.source,
            product=product,
            config_settings=item.config_settings,
            variables=tuple(dict.fromkeys((*item.project.variables, *product.reads))) if item.project else (),
        )
        self._finished |= {name, canonicalize_name(product.wheel.name)}
        self._begun |= self._finished
        self.built.append(built)
        self._unstaged.append(built)

    def _make(self, item: PlannedPackage) -> UnpackedWheel:
        """WheelMaker tries other tools. What the source or the machine turns out to lack is supplied here."""
        job, noted = self.job.for_package(item), self.preparer.notes_on(item)
        verify = partial(self._verify, noted=noted)
        while True:
            maker = WheelMaker(
                job, item, self.staging, item.config_settings, self.preparer.fresh_copy, verify
            )
            try:
                with noted.variables(), provided(item.libraries, job.selector.provisioner):
                    return self._editable(maker) if item.source.spec.editable else maker.make(None, None)
            except ExplainedError as failure:
                better = self.preparer.after_failure(item, failure.causes[0])
                if not better:
                    raise with_source_causes(job, item, failure) from None
                job.progress.note(f"{failure.causes[0].summary}; trying again")
                item = better

    def _given_wheel(self, item: PlannedPackage) -> UnpackedWheel:
        assert item.source.wheel
        wheel = read_wheel(item.source.wheel)
        site = unpacked(wheel, item.folder)
        product = UnpackedWheel(
            spec=item.source.spec, wheel=wheel, site=site, libraries=libraries_in(site), wrappers=None
        )
        self.try_wheel(product, self._verify)
        return product

    def _editable(self, maker: WheelMaker) -> UnpackedWheel:
        job, item = self.job, maker.item
        assert item.source.project
        lasting = job.cache.use("editable", digest_of([item.source.project, job.machine.python.prefix]))
        with job.cache.writing(
            lasting, lambda: job.progress.stage(f"waiting for another build of {item.name}")
        ):
            if job.settings.rebuild:
                remove(lasting)
            journal = job.cache.use("editable", f"{lasting.name}-before")
            with building_in_place(item.source.project, journal) as in_place:
                return maker.make(in_place, lasting)

    def _stage_built(self) -> None:
        wheels, self._unstaged = [built.wheel.path.as_uri() for built in self._unstaged], []
        if wheels:
            self.staging.install(wheels, "--no-deps", "--ignore-installed")

    def _build_extensions_among(self, requirements: Iterable[Requirement]) -> None:
        """pip would build them against a torch of its own, or none."""
        for requirement in requirements:
            for name in self._extensions_for(requirement):
                if name in self._waiting:
                    self._build(self._waiting[name])

    def _extensions_for(self, requirement: Requirement) -> list[str]:
        """The names of those that it is or depends on. Any that are new join the waiting ones."""
        installed, ours = self.staging.installed, {*self._waiting, *self._begun}
        names: list[str] = []
        for each in self._dependencies.without_wheels(requirement, installed, ours):
            name = canonicalize_name(each.name)
            if name in (*self._waiting, *self._begun):
                names.append(name)
            elif name not in self._examined:
                items = [
                    self.preparer.prepare(item)
                    for item in self._items_for(each)
                    if each is requirement or not item.project or item.project.needs_torch
                ]
                self._waiting |= {canonicalize_name(item.name): item for item in items}
                self._examined.add(name)
                names += [canonicalize_name(item.name) for item in items]
        return names

    def _items_for(self, requirement: Requirement) -> list[PlannedPackage]:
        try:
            return list(filter(None, [self.planner.obtain(_listed(requirement))]))
        except (UsageError, BlockedError):
            return []  # pip is asked next, and says what is wrong

    def _stage_dependencies(self, owner: str, dependencies: list[Requirement]) -> None:
        ours = {"torch", *self._waiting, *self._begun}
        unlisted = self.staging.installed.lacking(
            d for d in dependencies if canonicalize_name(d.name) not in ours
        )
        if unlisted and self._hashed:
            summary = f"hashes are required, and {owner} needs {unlisted[0]}, which is not listed with one"
            raise UsageError(summary, "List it, or add --no-deps")
        self._build_extensions_among(dependencies)
        self._stage_built()
        others = [each for each in unlisted if canonicalize_name(each.name) not in self._begun]
        # pip would look for an extension that is still being built on the index.
        unfinished = self._begun - self._finished
        circular = [each for each in others if unfinished.intersection(self._extensions_for(each))]
        self.staging.provide([each for each in others if each not in circular], "dependencies")
        self.staging.provide(circular, "dependencies", "--no-deps")

    def _verify(self, product: UnpackedWheel, noted: NotedBuild | None = None) -> None:
        job, wheel = self.job, product.wheel
        if noted:
            noted.check_asked_for(product)
        if not self.no_deps:
            dependencies = applying(wheel.requirements, job.machine.python, product.spec.extras)
            for pin in (each for each in dependencies if canonicalize_name(each.name) == "torch"):
                check_torch_pin(job, pin, wheel.name, "add --no-deps")
            undeclared = noted.requirements if noted else []
            self._stage_dependencies(wheel.name, dependencies + undeclared)
            self._undeclared += undeclared
        job.progress.stage(f"verifying {wheel.name}")
        python = self.staging.python if self.staging.python.exists() else job.machine.python.executable
        assert python
        check_loading(job, product, python, with_dependencies=not self.no_deps)
        if noted:
            noted.self_test(product, python, with_dependencies=not self.no_deps)


def _listed(requirement: Requirement) -> Spec:
    return replace(parse_spec(str(requirement)), listed=True)

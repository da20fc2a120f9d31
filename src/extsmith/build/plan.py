"""Sorts what was asked for into projects to build, in order, and entries to leave to pip."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extsmith.binary.wheel import read_wheel
from extsmith.build.job import Job
from extsmith.build.records import built_for_another_torch
from extsmith.knowledge.libraries import Library
from extsmith.machine.packages import Installed, applying
from extsmith.model.cause import Fix
from extsmith.model.errors import BlockedError, UsageError
from extsmith.model.spec import ConfigSettings, Spec
from extsmith.obtain.sources import Obtainer, Source
from extsmith.source.project import Project, read_project


@dataclass(frozen=True)
class Item:
    """A source with a folder to work in."""

    source: Source
    project: Project | None  # None for a wheel
    folder: Path
    name: str
    config_settings: ConfigSettings = ()
    files: tuple[str, ...] = ()  # that it came without, and that are looked for elsewhere
    libraries: tuple[Library, ...] = ()  # that it needs and the machine lacks


@dataclass
class Plan:
    items: list[Item] = field(default_factory=list)
    for_pip: list[Spec] = field(default_factory=list)

    @property
    def hashed(self) -> bool:
        return has_hashes([*self.for_pip, *(item.source.spec for item in self.items)])


def has_hashes(specs: Iterable[Spec]) -> bool:
    """As with pip, one --hash asks for a hash of everything that is fetched."""
    return any(spec.hashes and spec.kind == "index" for spec in specs)


def check_torch_pin(job: Job, requirement: Requirement, who: str, way_out: str) -> None:
    stated = (Installed(job.machine.python).version("torch"), job.torch.full_version)
    if not any(each and requirement.specifier.contains(each, prereleases=True) for each in stated):
        fix = Fix(f"extsmith never replaces torch. Install the torch you want first, or {way_out}")
        raise BlockedError(
            "requirement-conflict", f"{who} asks for {requirement}, but {job.torch} is installed", fix
        )


class Planner:
    def __init__(self, job: Job, work: Path, obtainer: Obtainer, prepare: Callable[[Item], Item]) -> None:
        self.job = job
        self.obtainer = obtainer
        self.prepare = prepare
        # A wheel that fits, in place of a build.
        self.ready_made: Callable[[Spec, Path], Source | None] = lambda spec, folder: None
        self._folders = (work / f"p{number}" for number in itertools.count())

    def plan(self, specs: Iterable[Spec], installed: Installed | None) -> Plan:
        """Listed entries that `installed` already satisfies are left alone, unless a lock is to name them all."""
        plan, job = Plan(), self.job
        installed = None if job.settings.lock else installed
        wanted = [
            s for s in specs if not s.marker or Marker(s.marker).evaluate(dict(job.machine.python.markers))
        ]
        for spec in _merged([spec for spec in wanted if not self._is_torch(spec)]):
            item = None if installed and self._is_satisfied(spec, installed) else self.obtain(spec)
            if item:
                plan.items.append(item)
            else:
                plan.for_pip.append(spec)
        plan.items = list(map(self.prepare, self._in_order(plan.items)))
        return plan

    def _is_torch(self, spec: Spec) -> bool:
        if canonicalize_name(spec.name or "") != "torch":
            return False
        if spec.kind == "index":
            check_torch_pin(
                self.job,
                Requirement(spec.location),
                "the list" if spec.listed else "the command",
                "drop the pin",
            )
        else:
            self.job.progress.note(f"left out {spec}: extsmith never replaces torch")
        return True

    def _is_satisfied(self, spec: Spec, installed: Installed) -> bool:
        if not spec.listed or spec.kind != "index" or not installed.satisfies(Requirement(spec.location)):
            return False
        return not built_for_another_torch(self.job, installed, spec.name or "")

    def obtain(self, spec: Spec) -> Item | None:
        """None for what is left to pip."""
        if spec.editable and spec.kind == "git":
            self.job.progress.note(
                f"installing {spec} as a copy; to edit it, clone it and give -e the folder"
            )
            spec = replace(spec, editable=False)
        spec = self.job.lock.pin(spec)
        self.job.progress.stage(f"{'looking up' if spec.kind == 'index' else 'obtaining'} {spec}")
        folder = next(self._folders)
        folder.mkdir()
        source = self.ready_made(spec, folder) or self.obtainer.obtain(spec, folder / "source")
        if not source:
            return None
        if not source.project:
            assert source.wheel
            return Item(source, None, folder, read_wheel(source.wheel).name)
        project = read_project(source.project, source.top)
        if (
            spec.kind == "index"
            and not project.needs_torch
            and (source.has_published_wheel or not project.needs.compiles)
        ):
            return None
        return Item(source, project, folder, project.name or spec.name or str(spec))

    def _in_order(self, items: list[Item]) -> list[Item]:
        named: dict[str, Item] = {}
        for item in items:
            if (first := named.setdefault(canonicalize_name(item.name), item)) is not item:
                raise UsageError(
                    f"{first.source.spec} and {item.source.spec} are both {item.name}", "Keep one"
                )
        graph = {name: sorted(self._needed_by(item) & named.keys() - {name}) for name, item in named.items()}
        try:
            return [named[name] for name in TopologicalSorter(graph).static_order()]
        except CycleError:
            return items

    def _needed_by(self, item: Item) -> set[str]:
        if not item.project:
            return set()
        lines = (*item.project.build_requirements, *item.project.dependencies)
        names = [requirement.name for requirement in applying(lines, self.job.machine.python)]
        return {canonicalize_name(name) for name in (*names, *item.project.scripts.imports)}


def _merged(specs: list[Spec]) -> list[Spec]:
    """Two entries for one package are one. A folder or URL serves for an entry that only names it."""
    merged: dict[str, Spec] = {}
    for spec in specs:
        key = (
            canonicalize_name(spec.name)
            if spec.name
            else f"{spec.location}@{spec.revision}#{spec.subdirectory}"
        )
        first = merged.setdefault(key, spec)
        extras = tuple(sorted({*first.extras, *spec.extras}))
        if first is spec:
            continue
        if first.kind == spec.kind == "index":
            both = Requirement(first.location)
            both.specifier &= Requirement(spec.location).specifier
            merged[key] = replace(
                first, location=str(both), extras=extras, listed=first.listed and spec.listed
            )
        else:
            merged[key] = replace(spec if first.kind == "index" else first, extras=extras)
    return list(merged.values())


def requirement_of(spec: Spec) -> Requirement:
    """For an entry from an index."""
    requirement = Requirement(spec.location)
    requirement.extras = set(spec.extras)
    return requirement


def pip_line(spec: Spec) -> str:
    return " ".join([str(requirement_of(spec)), *(f"--hash={each}" for each in spec.hashes)])

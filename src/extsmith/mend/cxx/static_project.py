"""A project's C++ files as static analysis expects them to be compiled."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from extsmith.cxx.any_build import HOST, AnyBuildMacros, AnyBuildWalk
from extsmith.cxx.lexer import ScanItem
from extsmith.cxx.walk import DEAD, MAYBE, SURE, Scans, Walk
from extsmith.mend.cxx.file import CxxFile
from extsmith.mend.cxx.project import CxxProject
from extsmith.mend.draft import Draft
from extsmith.mend.files import SOURCES, Files
from extsmith.mend.target import MendTarget


def _level(walk: Walk | None, name: str, number: int) -> int:
    return walk.levels[name][number] if walk and name in walk.levels else DEAD


class AnyBuildProject(CxxProject):
    """Every file and branch that some build may compile. That includes all that `build` surely compiles."""

    def __init__(
        self, draft: Draft, listing: Files, target: MendTarget, scans: Scans, build: Walk | None = None
    ) -> None:
        super().__init__(draft, listing, target, scans)
        self._build = build
        self._built = [unit.path for unit in build.units if unit.sure] if build else []
        own = [name for name in listing.cxx if target.builds_kernels or not name.endswith((".cu", ".cuh"))]
        self._sources = [name for name in own if name.endswith(SOURCES)]
        self._sources += [unit.path for unit in build.units] if build else []
        paths = dict.fromkeys((*self._sources, *own, *(build.scans if build else ())))
        self._walks: dict[int, Walk] = {}
        tests_arch = False
        for arch in (HOST, *target.device_passes):
            if arch != HOST and not tests_arch:
                self._walks[arch] = self._walks[HOST]
                continue
            predefined = AnyBuildMacros(target.build_config(), listing.macros, target.gcc, arch)
            self._walks[arch] = walk = AnyBuildWalk(listing.tree, predefined, scans)
            walk.follow_files(paths)
            tests_arch = predefined.tested_arch
        self._resolved: dict[tuple[str, str], str] = {}
        for other in filter(None, (*self._walks.values(), build)):
            self._resolved |= other.included

    def file_names(self) -> Iterable[str]:
        return dict.fromkeys(name for walk in self._walks.values() for name in walk.scans)

    def root_names(self) -> Iterable[str]:
        """A source that another file includes relies on the headers that were included before it."""
        included = {found for (includer, _), found in self._resolved.items() if found != includer}
        return *self._built, *(name for name in self._sources if name not in included)

    def resolve(self, file: CxxFile, include: ScanItem) -> str | None:
        return self._resolved.get((file.name, include.subject))

    def is_read(self, name: str, number: int) -> bool:
        return any(_level(walk, name, number) for walk in (*self._walks.values(), self._build))

    def passes(self, name: str, number: int) -> frozenset[int]:
        if _level(self._build, name, number) == SURE:
            return frozenset(self._walks)
        return frozenset(arch for arch, walk in self._walks.items() if _level(walk, name, number) >= MAYBE)

    @property
    def whole(self) -> CxxProject:
        return self


class OneBuildProject(CxxProject):
    """Only what one build compiles. It is always a part of `whole`."""

    def __init__(self, draft: Draft, listing: Files, target: MendTarget, build: Walk) -> None:
        super().__init__(draft, listing, target, build.scan_cache)
        self._build = build
        self._all_passes = frozenset((HOST, *target.device_passes))

    def file_names(self) -> Iterable[str]:
        return self._build.scans

    def root_names(self) -> Iterable[str]:
        """Where the units are only a guess, they may include each other."""
        included = set(self._build.included.values())
        return (unit.path for unit in self._build.units if unit.sure or unit.path not in included)

    def resolve(self, file: CxxFile, include: ScanItem) -> str | None:
        return self._build.included.get((file.name, include.subject))

    def is_read(self, name: str, number: int) -> bool:
        return _level(self._build, name, number) > DEAD

    def passes(self, name: str, number: int) -> frozenset[int]:
        level = _level(self._build, name, number)
        if level == MAYBE:
            return self.whole.passes(name, number)
        return self._all_passes if level == SURE else frozenset()

    @cached_property
    def whole(self) -> CxxProject:
        return AnyBuildProject(Draft(self.draft.top), self.listing, self.target, self.scans, self._build)

"""A project's C++ files as static analysis expects them to be compiled."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

from extsmith.cxx.any_build import HOST, AnyBuildMacros, AnyBuildWalk
from extsmith.cxx.lexer import ScanItem
from extsmith.cxx.walk import DEAD, MAYBE, SURE, Scans, Walk
from extsmith.mend.cxx.file import CxxFile
from extsmith.mend.cxx.project import CxxProject
from extsmith.mend.cxx.rocm_files import without_rocm_files
from extsmith.mend.draft import Draft
from extsmith.mend.files import SOURCES, Files
from extsmith.mend.target import MendTarget

_MAX_ROOTS_PER_FILE = 3


def _level(walk: Walk | None, name: str, number: int) -> int:
    return walk.levels[name][number] if walk and name in walk.levels else DEAD


class _Passes:
    """An AnyBuildWalk for each of nvcc's passes. They are one walk until a condition tests __CUDA_ARCH__."""

    def __init__(self, listing: Files, target: MendTarget, scans: Scans) -> None:
        config = target.build_config()
        self._macros = {
            arch: AnyBuildMacros(config, listing.macros, target.gcc, arch)
            for arch in (HOST, *target.device_passes)
        }
        self.walks = {
            arch: AnyBuildWalk(listing.tree, macros, scans) for arch, macros in self._macros.items()
        }
        self._postponed: list[str] = []  # followed only in the host pass so far

    def follow(self, paths: Sequence[str]) -> None:
        self.walks[HOST].follow_files(paths, SOURCES)
        self._postponed += paths
        if self._macros[HOST].tested_arch:
            for arch in self.walks.keys() - {HOST}:
                self.walks[arch].follow_files(self._postponed, SOURCES)
            self._postponed.clear()

    def of(self, name: str, number: int) -> frozenset[int]:
        differ = self._macros[HOST].tested_arch
        return frozenset(
            arch for arch in self.walks if _level(self.walks[arch if differ else HOST], name, number) >= MAYBE
        )


class _StaticProject(CxxProject):
    _build: Walk | None

    @cached_property
    def files(self) -> list[CxxFile]:
        files = super().files
        built = {unit.path for unit in self._build.units if unit.sure} if self._build else set()
        return files if self.target.rocm else without_rocm_files(self, files, built)

    @cached_property
    def roots(self) -> list[CxxFile]:
        files = set(self.files)
        return [root for root in super().roots if root in files]


class AnyBuildProject(_StaticProject):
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
        self._passes = _Passes(listing, target, scans)
        self._passes.follow((*self._sources, *own, *(build.scans if build else ())))
        self._resolved: dict[tuple[str, str], str] = {}
        for other in filter(None, (*self._passes.walks.values(), build)):
            self._resolved |= other.included

    def file_names(self) -> Iterable[str]:
        return dict.fromkeys(name for walk in self._passes.walks.values() for name in walk.scans)

    def root_names(self) -> Iterable[str]:
        """A source that another file includes relies on the headers that were included before it."""
        included = {found for (includer, _), found in self._resolved.items() if found != includer}
        return *self._built, *(name for name in self._sources if name not in included)

    def resolve(self, file: CxxFile, include: ScanItem) -> str | None:
        return self._resolved.get((file.name, include.subject))

    def is_read(self, name: str, number: int) -> bool:
        return any(_level(walk, name, number) for walk in (*self._passes.walks.values(), self._build))

    def passes(self, name: str, number: int) -> frozenset[int]:
        if _level(self._build, name, number) == SURE:
            return frozenset(self._passes.walks)
        return self._passes.of(name, number)

    @property
    def whole(self) -> CxxProject:
        return self


class OneBuildProject(_StaticProject):
    """Only what one build compiles. It is always a part of `whole`."""

    def __init__(self, draft: Draft, listing: Files, target: MendTarget, build: Walk) -> None:
        super().__init__(draft, listing, target, build.scan_cache)
        self._build: Walk = build
        self._passes = _Passes(listing, target, self.scans)
        self._followed: set[str] = set()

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
        if level != MAYBE:
            return frozenset(self._passes.walks if level == SURE else ())
        # Uncertain code is mended only if `whole` mends it. Walking all of that would be slow.
        if name not in self._followed and (file := self.file(name)):
            self._followed.add(name)
            self._passes.follow([*(root.name for root in self.roots_of(file)[:_MAX_ROOTS_PER_FILE]), name])
        return self._passes.of(name, number)

    @cached_property
    def whole(self) -> CxxProject:
        return AnyBuildProject(Draft(self.draft.top), self.listing, self.target, self.scans, self._build)

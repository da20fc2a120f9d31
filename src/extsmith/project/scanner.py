"""Scans a source tree for one build, and for the same build with other releases of torch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from extsmith.cxx.external_headers import is_installed, torch_has_header
from extsmith.cxx.predefined import PredefinedMacros
from extsmith.cxx.uses import Uses
from extsmith.cxx.walk import Scans, Walk
from extsmith.fetch.gitmodules import parse_gitmodules
from extsmith.knowledge import versions
from extsmith.knowledge.libraries import library_named
from extsmith.model.source_scan import (
    BuildConfig,
    EmptySubmodule,
    Mention,
    Obstacle,
    Recipe,
    SourceLocation,
    SourceScan,
)
from extsmith.model.source_tree import SourceTree, is_outside, joined
from extsmith.model.version import Version
from extsmith.project.recipes import read_recipe

_MANY_FILES = 200
_RELEASES_APART = 3
# A CPU torch ships most of the CUDA headers, but not this one, which they all need.
_ONLY_WITH_CUDA = "c10/cuda/impl/cuda_cmake_macros.h"


def empty_submodules(tree: SourceTree, folder: str = "", depth: int = 0) -> Iterator[EmptySubmodule]:
    listing = joined(folder, ".gitmodules")
    for section in parse_gitmodules(tree.text(listing)):
        path = joined(folder, section.path)
        if path == folder or is_outside(path):
            continue
        if not tree.names(path):
            yield EmptySubmodule(path, section.url, SourceLocation(listing, section.line, section.header))
        elif depth < 3:
            yield from empty_submodules(tree, path, depth + 1)


class SourceScanner:
    """Scans one tree. `scans` may be shared with the scanners of other revisions."""

    def __init__(self, tree: SourceTree, project: str, scans: Scans | None = None) -> None:
        self.tree = tree
        self.project = project
        self._scans = scans or Scans()
        self._earlier: list[tuple[Walk, SourceScan]] = []

    def recipe(self, config: BuildConfig) -> Recipe:
        return read_recipe(self.tree, self.project, config)

    def walk(self, config: BuildConfig, recipe: Recipe) -> Walk:
        return self._scan(config, recipe)[0]

    def source_scan(self, config: BuildConfig, recipe: Recipe | None = None) -> SourceScan:
        """With all that the diagnosis needs to know about the installed files."""
        recipe = recipe or self.recipe(config)
        source_scan = self._scan(config, recipe)[1]
        headers = [use for use in source_scan.uses if use.kind == "header"]
        installed = [use.name for use in headers if use.library == "cuda" and is_installed(config, use.name)]
        installed += [package.name for package in recipe.cmake_packages if _has_library(config, package.name)]
        return replace(
            source_scan,
            obstacle=self._obstacle(recipe, config) if recipe.refusal else None,
            torch_headers={
                use.name: torch_has_header(config, use.name) for use in headers if use.library == "torch"
            },
            torch_has_cuda_headers=torch_has_header(config, _ONLY_WITH_CUDA),
            installed=frozenset(installed),
        )

    def scans_by_release(self, config: BuildConfig, recipe: Recipe) -> dict[Version, SourceScan]:
        """For every known release of torch."""
        releases = [wheels.version for wheels in versions.all_torch_wheels()]
        recipes = self._recipes(config, releases) if recipe.asks_torch_version else {}
        return {
            release: self._scan(config.with_torch(release), recipes.get(release, recipe))[1]
            for release in releases
        }

    def _scan(self, config: BuildConfig, recipe: Recipe) -> tuple[Walk, SourceScan]:
        for walk, source_scan in self._earlier:
            if source_scan.recipe.units == recipe.units and (walk.config is config or walk.holds_for(config)):
                return walk, replace(source_scan, recipe=recipe)
        absent = (
            Mention(unit.path, unit.named_at, unit.sure)
            for unit in recipe.units
            if not self.tree.kind(unit.path)
            and not any(f"{unit.path}/".startswith(f"{path}/") for path in recipe.written)
        )
        # Later scans of a large tree only find its range of torch releases, so they may be less exact.
        roughly = any(len(earlier.files) > _MANY_FILES for _, earlier in self._earlier)
        walk = Walk(self.tree, PredefinedMacros(config), self._scans, roughly=roughly)
        walk.follow(unit for unit in recipe.units if self.tree.kind(unit.path) == "file")
        uses = Uses(walk, recipe)
        found = (*uses.headers(), *uses.names())
        source_scan = SourceScan(
            recipe=recipe,
            uses=found,
            unneeded_names=frozenset(uses.unneeded_names),
            errors=uses.errors(),
            absent_sources=tuple(dict.fromkeys(absent)),
            empty_submodules=tuple(empty_submodules(self.tree)),
            files=frozenset(walk.scans),
            unit_of=walk.unit_of,
            compiled_lines=walk.compiled_lines(),
            unread=tuple(path for path, file in walk.scans.items() if not file),
        )
        self._earlier.append((walk, source_scan))
        return walk, source_scan

    def _obstacle(self, recipe: Recipe, config: BuildConfig) -> Obstacle | None:
        """Finds out why setup.py stops, by interpreting it again with one thing changed."""

        def goes_on(other: BuildConfig) -> bool:
            return not self.recipe(other).refusal

        torch, known = config.torch, versions.all_torch_wheels()
        if not config.cuda and not config.rocm:
            cuda = (versions.torch_wheels(torch.version or ()) or known[-1]).default_cuda
            if goes_on(replace(config, cuda=cuda, torch=replace(torch, variant="cuda", cuda=cuda))):
                return "gpu"
        if config.system != "linux" and goes_on(replace(config, system="linux")):
            return "system"
        for wheels in known[::-_RELEASES_APART] if recipe.asks_torch_version else ():
            if goes_on(config.with_torch(wheels.version)):
                return "newer torch" if wheels.version > (torch.version or ()) else "older torch"
        return None

    def _recipes(self, config: BuildConfig, releases: list[Version]) -> dict[Version, Recipe]:
        """A script that does the same for two nearby releases is assumed to do so for those between them."""

        def essentials(release: Version) -> object:
            recipe = found[release]
            return recipe.units, recipe.requirements, recipe.refusal and recipe.refusal.place

        found: dict[Version, Recipe] = {}
        waiting = [releases]
        while waiting:
            span = waiting.pop()
            for end in {span[0], span[-1]} - found.keys():
                found[end] = self.recipe(config.with_torch(end))
            if len(span) <= len(releases) // 2 + 1 and essentials(span[0]) == essentials(span[-1]):
                found |= dict.fromkeys(span, found[span[0]])
            elif len(span) > 2:
                waiting += [span[: len(span) // 2 + 1], span[len(span) // 2 :]]
        return found


def _has_library(config: BuildConfig, name: str) -> bool:
    library = library_named(name)
    patterns = [f"{stem.rstrip('/')}*" for stem in library.headers.split()] if library else []
    return any(any(folder.glob(pattern)) for pattern in patterns for folder in config.header_dirs or ())

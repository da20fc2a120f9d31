"""Reads a source tree for one build, and for others that differ from it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from extsmith.cxx.surroundings import torch_has_header
from extsmith.cxx.uses import Uses
from extsmith.cxx.walk import Scans, Walk
from extsmith.model.source_scan import (
    BuildConfig,
    EmptySubmodule,
    Mention,
    Recipe,
    SourceLocation,
    SourceScan,
)
from extsmith.project.recipes import read_recipe
from extsmith.project.tree import SourceTree, is_outside, joined

_MANY_FILES = 200
_ENTRY = re.compile(r"^[ \t]*(path|url)[ \t]*=[ \t]*\"?(.*?)\"?[ \t]*$", re.MULTILINE)


def empty_submodules(tree: SourceTree, folder: str = "", depth: int = 0) -> Iterator[EmptySubmodule]:
    listing = joined(folder, ".gitmodules")
    text, line = tree.text(listing), 1
    for section in re.split(r"(?m)^(?=[ \t]*\[)", text):
        entries = dict(_ENTRY.findall(section))
        path = joined(folder, entries.get("path", ""))
        if path != folder and not is_outside(path):
            if not tree.names(path):
                yield EmptySubmodule(
                    path,
                    entries.get("url"),
                    SourceLocation(listing, line, section.strip().partition("\n")[0]),
                )
            elif depth < 3:
                yield from empty_submodules(tree, path, depth + 1)
        line += section.count("\n")


class SourceScanner:
    """Of one tree. `scans` may be shared with the surveyors of other revisions."""

    def __init__(self, tree: SourceTree, project: str, scans: Scans | None = None) -> None:
        self.tree = tree
        self.project = project
        self._scans = scans or Scans()
        self._earlier: list[tuple[Walk, SourceScan]] = []

    def recipe(self, config: BuildConfig) -> Recipe:
        return read_recipe(self.tree, self.project, config)

    def torch_has_header(self, config: BuildConfig, header: str) -> bool | None:
        return torch_has_header(config, header)

    def is_installed(self, config: BuildConfig, pattern: str) -> bool:
        """Whether anything in the machine's include folders matches the glob."""
        return any(any(folder.glob(pattern)) for folder in config.header_dirs or ())

    def source_scan(self, config: BuildConfig, recipe: Recipe | None = None) -> SourceScan:
        recipe = recipe or self.recipe(config)
        for walk, source_scan in self._earlier:
            if source_scan.recipe.units == recipe.units and walk.holds_for(config):
                return replace(source_scan, recipe=recipe)
        present = [unit for unit in recipe.units if self.tree.kind(unit.path) == "file"]
        absent = (
            Mention(unit.path, unit.named_at, unit.sure)
            for unit in recipe.units
            if not self.tree.kind(unit.path)
            and not any(f"{unit.path}/".startswith(f"{each}/") for each in recipe.written)
        )
        # Further readings of a large tree serve only to find its range, which stops no build.
        roughly = any(len(earlier.files) > _MANY_FILES for _, earlier in self._earlier)
        walk = Walk(self.tree, config, self._scans, present, roughly=roughly)
        uses = Uses(walk, recipe)
        source_scan = SourceScan(
            recipe=recipe,
            uses=(*uses.headers(), *uses.names()),
            errors=uses.errors(),
            absent_sources=tuple(dict.fromkeys(absent)),
            empty_submodules=tuple(empty_submodules(self.tree)),
            files=frozenset(walk.scans),
            unit_of=walk.unit_of,
            stretches=walk.stretches(),
            unread=tuple(path for path, file in walk.scans.items() if not file),
        )
        self._earlier.append((walk, source_scan))
        return source_scan

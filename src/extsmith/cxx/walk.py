"""Follows each translation unit through its conditions and includes, noting how surely each part is compiled."""

from __future__ import annotations

import posixpath
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from extsmith.cxx.conditions import Macro, Question, Term, evaluate, expand
from extsmith.cxx.scan import Scan, ScanItem, scan
from extsmith.cxx.surroundings import (
    CXX,
    GPU,
    OPAQUE,
    Surroundings,
    is_of_the_system,
    library_of,
    traits_from,
)
from extsmith.model.source_scan import BuildConfig, TranslationUnit
from extsmith.project.tree import SourceTree, decoded, is_outside, joined

# Unlikely code is followed for what it defines, and nothing in it is reported.
DEAD, UNLIKELY, MAYBE, SURE = range(4)
_DEEPEST = 150
_MAX_SCANS = 6000
_MAX_STEPS = 3_000_000  # items
_MAX_REMEMBERED_ENTRIES = 1_500_000
_WORTH_REMEMBERING = 40  # items


class Scans:
    """Scans by content, shared between the walks of one command."""

    def __init__(self) -> None:
        self._scans: dict[Hashable, Scan | None] = {}

    def of(self, tree: SourceTree, path: str) -> Scan | None:
        key = tree.identity(path)
        if key in self._scans:
            found = self._scans.pop(key)
        else:
            content = tree.read(path)
            found = None if content is None else scan(decoded(content))
        self._scans[key] = found
        if len(self._scans) > _MAX_SCANS:
            del self._scans[next(iter(self._scans))]
        return found


class Inclusion(NamedTuple):
    """An #include that the tree does not satisfy."""

    path: str
    item: ScanItem
    elsewhere: bool  # include folders that could not be read may hold it


@dataclass
class _State:
    """Of one translation unit so far."""

    macros: dict[str, Macro | None]
    traits: frozenset[str]
    entered: dict[str, int] = field(default_factory=dict)

    def copy(self) -> _State:
        return _State(dict(self.macros), self.traits, dict(self.entered))


class Walk:
    def __init__(
        self,
        tree: SourceTree,
        config: BuildConfig,
        scans: Scans,
        units: Iterable[TranslationUnit],
        *,
        roughly: bool = False,
    ) -> None:
        """`roughly` enters each header only once, with whatever macros the first unit to include it has."""
        self._roughly = roughly
        self.tree = tree
        self.surroundings = Surroundings(config)
        self.scans: dict[str, Scan | None] = {}
        self.levels: dict[str, list[int]] = {}  # of each item of each file: the highest in any unit
        self.inclusions: dict[Inclusion, int] = {}
        self.unit_of: dict[str, TranslationUnit] = {}  # the first that surely reaches each file
        self.blind = False  # a header that could not be read may declare any name
        self._all_scans = scans
        self._verdicts: dict[tuple[tuple[Term, ...], frozenset[str]], tuple[int, int]] = {}
        self._resolved: dict[Hashable, dict[tuple[str, str | None], tuple[str | None, bool]]] = {}
        self._after: dict[Hashable, _State] = {}
        self._openings: dict[Hashable, int] = {}
        self._shared: dict[Hashable, _State] = {}
        self._remembered = self._steps = 0
        for unit in sorted(units, key=lambda unit: not unit.sure):
            self._follow(unit)

    def holds_for(self, config: BuildConfig) -> bool:
        """Whether every condition comes out the same under other premises."""
        other = Surroundings(config)
        return all(_verdict(other, *key) == verdict for key, verdict in self._verdicts.items())

    def stretches(self) -> dict[str, list[tuple[int, bool | None]]]:
        meaning = {DEAD: False, UNLIKELY: False, MAYBE: None, SURE: True}
        return {
            path: [
                (item.line, meaning[level]) for item, level in zip(file.items, self.levels[path], strict=True)
            ]
            for path, file in self.scans.items()
            if file
        }

    def _follow(self, unit: TranslationUnit) -> None:
        traits = {GPU} if unit.path.endswith((".cu", ".hip")) else set()
        traits |= set() if unit.path.endswith(".c") else {CXX}
        traits |= {OPAQUE} if unit.more_macros else set()
        macros: dict[str, Macro | None] = {name: Macro(body, sure=sure) for name, body, sure in unit.macros}
        self._unit, self._state = unit, _State(macros, frozenset(traits))
        flags = (self._state.traits, unit.macros, unit.include_dirs, unit.more_dirs)
        # Where nothing would be certain anyway, or time is short, each header is entered once for all units.
        sure = unit.sure and self._steps <= _MAX_STEPS
        self._headers = self._resolved.setdefault(unit.include_dirs, {})
        self._shares = self._roughly or not sure
        if self._shares:
            self._state = self._shared.setdefault(flags, self._state)
        # Units that open alike, as generated instantiations do, share the work on their headers.
        self._opening: Hashable = flags
        self._enter(unit.path, SURE if sure else MAYBE, ())

    def _enter(self, path: str, outer: int, above: tuple[str, ...]) -> None:
        if path not in self.scans:
            found = self.scans[path] = self._all_scans.of(self.tree, path)
            self.levels[path] = [DEAD] * len(found.items) if found else []
        file = self.scans[path]
        if not file or len(above) > _DEEPEST:
            self._go_blind(outer)
            return
        if self._state.entered.get(path, DEAD) >= outer and (file.once or path in above or outer < SURE):
            return
        if file.guard in self._state.macros and path not in self._state.entered:
            twin = self._state.macros[file.guard or ""]  # another file has the same guard
            outer = outer if twin is None else DEAD if twin.sure else min(outer, MAYBE)
        self._state.entered[path] = outer
        if outer == SURE:
            self.unit_of.setdefault(path, self._unit)
        self._steps += len(file.items)
        if outer:
            self._run(path, file, outer, (*above, path))

    def _run(self, path: str, file: Scan, level: int, above: tuple[str, ...]) -> None:
        levels = self.levels[path]
        open_ifs: list[tuple[int, int]] = []  # the level outside, and that of the branches still to come
        for number, item in enumerate(file.items):
            kind = item.kind
            if kind == "if":
                then, otherwise = self._branches(item, path) if level else (DEAD, DEAD)
                open_ifs.append((level, min(level, otherwise)))
                level = min(level, then)
            elif kind in ("elif", "else", "endif") and open_ifs:
                outside, rest = open_ifs.pop()
                if kind == "endif":
                    level = outside
                    continue
                then, otherwise = self._branches(item, path) if rest and kind == "elif" else (SURE, DEAD)
                open_ifs.append((outside, min(rest, otherwise)))
                level = min(rest, then)
            elif level:
                if level > levels[number]:
                    levels[number] = level
                if kind == "include":
                    self._include(path, item, level, above)
                elif kind in ("define", "undef"):
                    self._define(item, level, at_top=len(above) == 1)

    def _branches(self, item: ScanItem, path: str) -> tuple[int, int]:
        terms = expand(item.subject, self._state.macros)
        if _has_include(terms):
            terms = tuple(self._in_tree(term, path) for term in terms)
        key = (terms, self._state.traits)
        return self._verdicts.get(key) or self._verdicts.setdefault(key, _verdict(self.surroundings, *key))

    def _in_tree(self, term: Term, path: str) -> Term:
        if not isinstance(term, Question) or term.kind != "header":
            return term
        found, surely = self._resolve(term.subject[1:-1], term.subject[0] == '"', path)
        return term if not found else 1 if surely else None

    def _define(self, item: ScanItem, level: int, *, at_top: bool) -> None:
        macros, name = self._state.macros, item.subject
        new = Macro(item.body, item.parameters) if item.kind == "define" else None
        if level == SURE:
            macros[name] = new
        elif name not in macros or macros[name] != new:
            old = macros.get(name)
            macros[name] = Macro(None, sure=bool(new and old and old.sure))
        if at_top:
            self._opening = self._numbered(self._opening, name, new, level)

    def _numbered(self, *steps: Hashable) -> int:
        return self._openings.setdefault(steps, len(self._openings))

    def _include(self, path: str, item: ScanItem, level: int, above: tuple[str, ...]) -> None:
        header = item.subject
        found, surely = self._resolve(header, item.quoted, path) if header else (None, False)
        at_top = len(above) == 1 and not self._shares
        if at_top:
            self._opening = self._numbered(self._opening, found or header, surely, level)
        if not found:
            self._include_from_outside(path, item, level)
        elif at_top and self._opening in self._after:
            self._state = self._after[self._opening].copy()
        else:
            before = self._steps
            self._enter(found, level if surely else min(level, MAYBE), above)
            worth_it = at_top and self._steps - before > _WORTH_REMEMBERING
            if worth_it and self._remembered < _MAX_REMEMBERED_ENTRIES:
                self._remembered += len(self._state.macros) + len(self._state.entered)
                self._after[self._opening] = self._state.copy()

    def _include_from_outside(self, path: str, item: ScanItem, level: int) -> None:
        header, unit = item.subject, self._unit
        if library_of(header) or is_of_the_system(header):
            if level == SURE and not traits_from(header) <= self._state.traits:
                self._state.traits |= traits_from(header)
        else:
            self._go_blind(level)
        outside = (folder for folder in unit.include_dirs if folder.startswith("/"))
        if header and not any(Path(folder, header).is_file() for folder in outside):
            inclusion = Inclusion(path, item, unit.more_dirs)
            self.inclusions[inclusion] = max(level, self.inclusions.get(inclusion, DEAD))

    def _go_blind(self, level: int) -> None:
        if level > UNLIKELY:
            self.blind = True
            self._state.traits |= {OPAQUE}

    def _resolve(self, header: str, quoted: bool, includer: str) -> tuple[str | None, bool]:
        """The file, and whether it is certainly the one that the compiler takes."""
        key = (header, includer.rpartition("/")[0] if quoted else None)
        return self._headers.get(key) or self._headers.setdefault(key, self._search(*key))

    def _search(self, header: str, beside: str | None) -> tuple[str | None, bool]:
        folders = self._unit.include_dirs if beside is None else (beside, *self._unit.include_dirs)
        for folder in folders:
            path = joined(folder, header)
            if not is_outside(path) and self.tree.kind(path) == "file":
                return path, True
        known = library_of(header) or is_of_the_system(header)
        if known and ("/" not in header or self.surroundings.has_header(header) is not False):
            return None, False
        # A folder that was not understood may lead to it.
        tail = "/" + "/".join(part for part in header.split("/") if part not in (".", ".."))
        alike = [path for path in self.tree.named(posixpath.basename(header)) if f"/{path}".endswith(tail)]
        nearest = max(alike, key=lambda path: len(posixpath.commonprefix([path, beside or ""])), default=None)
        return nearest, False


@lru_cache(maxsize=8192)
def _has_include(terms: tuple[Term, ...]) -> bool:
    return any(isinstance(term, Question) and term.kind == "header" for term in terms)


def _verdict(surroundings: Surroundings, terms: tuple[Term, ...], traits: frozenset[str]) -> tuple[int, int]:
    """The levels of a condition's own branch and of the others."""
    known = evaluate(terms, lambda question: surroundings.answer(question, traits, False))
    if known is not None:
        return (SURE, DEAD) if known else (DEAD, SURE)
    likely = evaluate(terms, lambda question: surroundings.answer(question, traits, True))
    return (MAYBE, MAYBE) if likely is None else (MAYBE, UNLIKELY) if likely else (UNLIKELY, MAYBE)

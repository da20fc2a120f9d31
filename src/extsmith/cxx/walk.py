"""Follows each translation unit through its conditions and includes, to learn which parts are compiled."""

from __future__ import annotations

import posixpath
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from extsmith.cxx.conditions import Macro, Question, Term, evaluate, expand
from extsmith.cxx.external_headers import has_header, is_system_header, library_of, traits_from
from extsmith.cxx.lexer import Scan, ScanItem, scan
from extsmith.cxx.predefined import CXX, GPU, HOST_PASS, OPAQUE, PredefinedMacros, depends_on_torch
from extsmith.model.source_scan import BuildConfig, CompiledLines, TranslationUnit
from extsmith.model.source_tree import SourceTree, is_outside, joined

# How certain it is that an item is compiled. UNLIKELY code counts for what it defines, but is never reported.
DEAD, UNLIKELY, MAYBE, SURE = range(4)
_MAX_INCLUDE_DEPTH = 150
_MAX_SCANS = 6000
_MAX_STEPS = 3_000_000  # items
_MAX_CACHED_ENTRIES = 1_500_000
_MIN_STEPS_TO_CACHE = 40


class Scans:
    """A cache of scanned files, shared between the walks of one command."""

    def __init__(self) -> None:
        self._scans: dict[Hashable, Scan | None] = {}

    def of(self, tree: SourceTree, path: str) -> Scan | None:
        key = tree.identity(path)
        if key in self._scans:
            found = self._scans.pop(key)
        else:
            content = tree.read(path)
            found = None if content is None else scan(content)
        self._scans[key] = found
        if len(self._scans) > _MAX_SCANS:
            del self._scans[next(iter(self._scans))]
        return found


class ExternalInclude(NamedTuple):
    """An #include of a header that is not in the tree."""

    path: str
    item: ScanItem
    elsewhere: bool  # include folders that could not be read may hold it


@dataclass
class _State:
    """The preprocessor's state within one translation unit."""

    macros: dict[str, Macro | None]
    traits: frozenset[str]
    entered: dict[str, int] = field(default_factory=dict)

    def copy(self) -> _State:
        return _State(dict(self.macros), self.traits, dict(self.entered))


class Walk:
    def __init__(
        self, tree: SourceTree, predefined: PredefinedMacros, scans: Scans, *, roughly: bool = False
    ) -> None:
        """`roughly` enters each header only once, with the macros of the first unit that includes it."""
        self.tree = tree
        self.predefined = predefined
        self.config = predefined.config
        self.scan_cache = scans
        self.units: list[TranslationUnit] = []
        self.scans: dict[str, Scan | None] = {}
        self.levels: dict[str, list[int]] = {}  # for each item of each file, the highest in any unit
        self.included: dict[tuple[str, str], str] = {}  # by includer and header, the file in the tree
        self.external_includes: dict[ExternalInclude, int] = {}
        self.unit_of: dict[str, TranslationUnit] = {}  # the first unit that surely includes each file
        self.has_unknown_headers = False  # these may declare any name
        self._roughly = roughly
        self._conditions: dict[tuple[tuple[Term, ...], frozenset[str]], tuple[int, int]] = {}
        self._resolved: dict[Hashable, dict[tuple[str, str | None], tuple[str | None, bool]]] = {}
        self._shared_states: dict[Hashable, _State] = {}
        # Units that start with the same directives, as generated ones do, share the work on their headers.
        self._prefix_ids: dict[Hashable, int] = {}
        self._state_after_prefix: dict[Hashable, _State] = {}
        self._cached_entries = self._steps = 0

    def follow(self, units: Iterable[TranslationUnit]) -> None:
        for unit in sorted(units, key=lambda unit: not unit.sure):
            self.units.append(unit)
            self._follow_unit(unit)

    def holds_for(self, config: BuildConfig) -> bool:
        """Whether every condition has the same result with `config`, which may differ only in its torch."""
        if config.rocm != self.config.rocm or replace(config, torch=self.config.torch) != self.config:
            return False
        other = PredefinedMacros(config)
        return all(
            _branch_levels(other, terms, traits) == levels
            for (terms, traits), levels in self._conditions.items()
            if _depends_on_torch(terms)
        )

    def compiled_lines(self) -> dict[str, CompiledLines]:
        meaning = (False, False, None, True)  # by level
        return {
            path: CompiledLines(file.lines, [meaning[level] for level in self.levels[path]])
            for path, file in self.scans.items()
            if file
        }

    def _follow_unit(self, unit: TranslationUnit) -> None:
        traits = {GPU} if unit.path.endswith((".cu", ".hip")) else set()
        traits |= set() if unit.path.endswith(".c") else {CXX}
        traits |= {OPAQUE} if unit.more_macros else set()
        macros: dict[str, Macro | None] = {name: Macro(body, sure=sure) for name, body, sure in unit.macros}
        self._unit, self._state = unit, _State(macros, frozenset(traits))
        flags = (self._state.traits, unit.macros, unit.include_dirs, unit.more_dirs)
        # If nothing would be certain anyway, or the tree is huge, each header is entered once for all units.
        sure = unit.sure and self._steps <= _MAX_STEPS
        self._headers = self._resolved.setdefault(unit.include_dirs, {})
        self._shares_state = self._roughly or not sure
        if self._shares_state:
            self._state = self._shared_states.setdefault(flags, self._state)
        self._prefix: Hashable = flags
        self._enter(unit.path, SURE if sure else MAYBE, ())

    def _enter(self, path: str, outer: int, includers: tuple[str, ...]) -> None:
        if path not in self.scans:
            found = self.scans[path] = self.scan_cache.of(self.tree, path)
            self.levels[path] = [DEAD] * len(found.items) if found else []
        file = self.scans[path]
        if not file or len(includers) > _MAX_INCLUDE_DEPTH:
            self._note_unknown_header(outer)
            return
        if self._state.entered.get(path, DEAD) >= outer and (file.once or path in includers or outer < SURE):
            return
        if file.guard in self._state.macros and path not in self._state.entered:
            guard = self._state.macros[file.guard or ""]  # another file has the same include guard
            outer = outer if guard is None else DEAD if guard.sure else min(outer, MAYBE)
        self._state.entered[path] = outer
        if outer == SURE:
            self.unit_of.setdefault(path, self._unit)
        self._steps += len(file.items)
        if outer:
            self._run(path, file, outer, (*includers, path))

    def _run(self, path: str, file: Scan, level: int, includers: tuple[str, ...]) -> None:
        levels = self.levels[path]
        open_ifs: list[tuple[int, int]] = []  # the level outside, and that of the remaining branches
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
                    self._include(path, item, level, includers)
                elif kind in ("define", "undef"):
                    self._define(item, level, at_top=len(includers) == 1)

    def _branches(self, item: ScanItem, path: str) -> tuple[int, int]:
        terms = expand(item.subject, self._state.macros)
        if _has_include(terms):
            terms = tuple(self._answer_from_tree(term, path) for term in terms)
        key = (terms, self._state.traits)
        levels = self._conditions.get(key)
        return levels or self._conditions.setdefault(key, _branch_levels(self.predefined, *key))

    def _answer_from_tree(self, term: Term, path: str) -> Term:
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
            self._extend_prefix(name, new, level)

    def _extend_prefix(self, *directive: Hashable) -> None:
        self._prefix = self._prefix_ids.setdefault((self._prefix, *directive), len(self._prefix_ids))

    def _include(self, path: str, item: ScanItem, level: int, includers: tuple[str, ...]) -> None:
        header = item.subject
        found, surely = self._resolve(header, item.quoted, path) if header else (None, False)
        at_top = len(includers) == 1 and not self._shares_state
        if at_top:
            self._extend_prefix(found or header, surely, level)
        if not found:
            self._include_external(path, item, level)
            return
        self.included[path, header] = found
        if at_top and self._prefix in self._state_after_prefix:
            self._state = self._state_after_prefix[self._prefix].copy()
            return
        before = self._steps
        self._enter(found, level if surely else min(level, MAYBE), includers)
        was_slow = self._steps - before > _MIN_STEPS_TO_CACHE
        if at_top and was_slow and self._cached_entries < _MAX_CACHED_ENTRIES:
            self._cached_entries += len(self._state.macros) + len(self._state.entered)
            self._state_after_prefix[self._prefix] = self._state.copy()

    def _include_external(self, path: str, item: ScanItem, level: int) -> None:
        header, unit = item.subject, self._unit
        if library_of(header) or is_system_header(header):
            if level == SURE and not traits_from(header) <= self._state.traits:
                self._state.traits |= traits_from(header)
        else:
            self._note_unknown_header(level)
        include = ExternalInclude(path, item, unit.more_dirs)
        if header and level > self.external_includes.get(include, DEAD):
            outside = (folder for folder in unit.include_dirs if folder.startswith("/"))
            if not any(Path(folder, header).is_file() for folder in outside):
                self.external_includes[include] = level

    def _note_unknown_header(self, level: int) -> None:
        if level > UNLIKELY:
            self.has_unknown_headers = True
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
        known = library_of(header) or is_system_header(header)
        if known and ("/" not in header or has_header(self.config, header) is not False):
            return None, False
        # An include folder that could not be read may lead to it.
        return nearest(files_named(self.tree, header), beside or ""), False


def files_named(tree: SourceTree, header: str) -> list[str]:
    """The files that an #include of this header could mean, with a suitable include path."""
    tail = "/" + "/".join(part for part in header.split("/") if part not in (".", ".."))
    return [path for path in tree.named(posixpath.basename(header)) if f"/{path}".endswith(tail)]


def nearest(paths: Iterable[str], folder: str) -> str | None:
    return max(paths, key=lambda path: len(posixpath.commonprefix([path, folder])), default=None)


@lru_cache(maxsize=8192)
def _has_include(terms: tuple[Term, ...]) -> bool:
    return any(isinstance(term, Question) and term.kind == "header" for term in terms)


@lru_cache(maxsize=8192)
def _depends_on_torch(terms: tuple[Term, ...]) -> bool:
    return any(isinstance(term, Question) and depends_on_torch(term) for term in terms)


def _branch_levels(
    predefined: PredefinedMacros, terms: tuple[Term, ...], traits: frozenset[str]
) -> tuple[int, int]:
    """The level of a condition's own branch, and that of the branches after it."""

    def value(traits: frozenset[str], guessing: bool) -> bool | None:
        return evaluate(terms, lambda question: predefined.answer(question, traits, guessing))

    if (known := value(traits, False)) is not None:
        return (SURE, DEAD) if known else (DEAD, SURE)
    likely = value(traits, True)
    if likely is None or (GPU in traits and likely != value(traits | {HOST_PASS}, True)):
        return MAYBE, MAYBE
    return (MAYBE, UNLIKELY) if likely else (UNLIKELY, MAYBE)

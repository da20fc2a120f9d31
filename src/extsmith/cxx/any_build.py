"""Walks a project as any build of it might, for given versions of torch and CUDA but unknown options."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from extsmith.cxx.conditions import Question, evaluate, expand, names_in
from extsmith.cxx.external_headers import library_of, matches
from extsmith.cxx.lexer import ScanItem
from extsmith.cxx.predefined import MacroFact, PredefinedMacros
from extsmith.cxx.walk import MAYBE, UNLIKELY, Scans, Walk, files_named, nearest
from extsmith.model.source_scan import BuildConfig, SourceLocation, TranslationUnit
from extsmith.model.source_tree import SourceTree
from extsmith.model.version import Version

HOST = 0  # stands for the pass in which __CUDA_ARCH__ is not defined


class AnyBuildMacros(PredefinedMacros):
    """Trusts the guesses about versions, and treats whatever an option could change as unknown."""

    def __init__(
        self, config: BuildConfig, script_macros: Collection[str], gcc: Version | None, arch: int
    ) -> None:
        """`script_macros` are those that the build scripts may define. `arch` is the value of __CUDA_ARCH__."""
        super().__init__(config)
        self._script_macros = script_macros
        self._gcc = gcc
        self._arch_number = arch
        self.tested_arch = False

    def answer(self, question: Question, traits: frozenset[str], guessing: bool) -> int | None:
        return super().answer(question, traits, True)

    def _fact(self, name: str, traits: frozenset[str]) -> MacroFact:
        if name == "__CUDA_ARCH__":
            self.tested_arch = True
            return MacroFact(self._arch_number != HOST, self._arch_number)
        if name == "__GNUC__" and self._gcc:
            return MacroFact(True, self._gcc[0])
        if not self.config.rocm and matches("patterns", "rocm-switch", name):
            return MacroFact(False)
        if matches("patterns", "invented", name):
            if name not in self._script_macros:
                return MacroFact(False)
            # Source that needs mending is older than the target, so the target meets its lower bounds.
            return MacroFact(True if matches("patterns", "lower-bound", name) else None)
        fact = super()._fact(name, traits)
        is_restored = name in self._script_macros and name.startswith(("AT_", "TH")) and not fact.defined
        if fact.configurable or is_restored:
            return MacroFact(None)
        return fact if fact.value_sure else replace(fact, value=None)


class AnyBuildWalk(Walk):
    """Both branches of a version test with an unknown result are UNLIKELY: the author has ported that code."""

    def __init__(self, tree: SourceTree, predefined: AnyBuildMacros, scans: Scans) -> None:
        super().__init__(tree, predefined, scans)
        self._followed: set[str] = set()
        self._version_macros: set[str] = set()  # the project's macros that expand to a version test

    def follow_files(self, paths: Iterable[str], source_suffixes: tuple[str, ...]) -> None:
        """Takes each new file as a translation unit, except headers that an earlier one has included."""
        for path in paths:
            if path not in self._followed and not (path in self.scans and not path.endswith(source_suffixes)):
                self._followed.add(path)
                self.follow([TranslationUnit(path=path, sure=True, named_at=SourceLocation(path))])

    def _is_about_versions(self, name: str) -> bool:
        return name in self._version_macros or matches("patterns", "version-test", name)

    def _define(self, item: ScanItem, level: int, *, at_top: bool) -> None:
        if "VERSION" in item.body:
            self._version_macros.add(item.subject)
        super()._define(item, level, at_top=at_top)

    def _branches(self, item: ScanItem, path: str) -> tuple[int, int]:
        levels = super()._branches(item, path)
        names = filter(self._is_about_versions, names_in(item.subject)) if levels == (MAYBE, MAYBE) else ()
        return (UNLIKELY, UNLIKELY) if any(map(self._may_be_undefined, names)) else levels

    def _may_be_undefined(self, name: str) -> bool:
        traits, terms = self._state.traits, expand(f"defined({name})", self._state.macros)
        return evaluate(terms, lambda question: self.predefined.answer(question, traits, True)) is None

    def _search(self, header: str, beside: str | None) -> tuple[str | None, bool]:
        """The include path is unknown, so the nearest file of that name is taken."""
        if beside is None and library_of(header) == "std":
            return None, False
        found, surely = super()._search(header, beside)
        return found if surely else nearest(files_named(self.tree, header), beside or ""), True

"""A project's C++ files, and which of them are compiled together."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from extsmith.cxx.conditions import Macro
from extsmith.knowledge import api
from extsmith.mend.cxx.lexer import Stream
from extsmith.mend.cxx.patterns import Pattern
from extsmith.mend.cxx.predefined import Predefined, fixed_macros
from extsmith.mend.cxx.unit import CxxFile, Include
from extsmith.mend.draft import Document, Draft
from extsmith.mend.files import GENERATED_PREFIX, SOURCES, Files
from extsmith.mend.target import MendTarget

_KERNEL_FILES = (".cu", ".cuh")
_OPENS_A_LIBRARY = re.compile(r"using\s+namespace\s+(::)?(at|torch|c10|cub|thrust)\b")
_LIBRARY_MARKS = ("cub/cub.cuh", "thrust/version.h", "ATen/ATen.h", "pybind11/pybind11.h")


class CxxProject:
    is_observed = False

    def __init__(self, draft: Draft, files: Files, target: MendTarget) -> None:
        self.draft = draft
        self.files = files
        self.target = target
        self._fixed = fixed_macros(target)
        self._by_base: dict[str, list[str]] = defaultdict(list)
        for name in files.all:
            self._by_base[posixpath.basename(name)].append(name)
        # A vendored copy of a library that torch or CUDA also brings is not the project's to mend.
        self._libraries = tuple(
            posixpath.dirname(name) + "/" for mark in _LIBRARY_MARKS for name in self._ending_in(mark)
        )
        self.vendored_in_use: set[str] = set()  # namespaces whose old names are still there
        self._units: dict[str, CxxFile | None] = {}
        self._defined: dict[tuple[CxxFile, str], bool] = {}
        self._closures: dict[str, list[CxxFile]] = {}
        self._visible: dict[str, list[CxxFile]] = {}
        self._included: dict[str, list[tuple[Include, CxxFile | None]]] = {}
        own = [name for name in files.cxx if target.builds_kernels or not name.endswith(_KERNEL_FILES)]
        self._own = list(filter(None, map(self.unit, own)))
        self.units = list(dict.fromkeys(unit for own in self._own for unit in self.closure(own)))

    def _ending_in(self, path: str) -> list[str]:
        return [
            name
            for name in self._by_base.get(posixpath.basename(path), ())
            if f"/{name}".endswith(f"/{path}")
        ]

    def unit(self, name: str) -> CxxFile | None:
        if name not in self._units:
            aside = name.startswith(self._libraries) or posixpath.basename(name).startswith(GENERATED_PREFIX)
            document = None if aside else self.draft.document(name)
            self._units[name] = self._new_unit(document) if document else None
        return self._units[name]

    def _new_unit(self, document: Document) -> CxxFile | None:
        return CxxFile(document, self._macros_for, self.target.device_passes)

    def _candidates(self, path: str) -> list[str]:
        """The files that an #include of this path may mean."""
        return self._ending_in(path)

    @property
    def whole(self) -> CxxProject:
        """With every file and branch that some build may compile."""
        return self

    # Only a compiler can answer the next four questions: see ObservedTree.

    def lacks_header(self, unit: CxxFile, header: str) -> bool:
        """Of a header that torch or CUDA has dropped: whether nothing else supplies it."""
        return True

    def is_foreign(self, unit: CxxFile, name: str) -> bool:
        """Whether the name also stands in a flag, or in a header of some other library."""
        return False

    def is_rejected_at(self, unit: CxxFile, stream: Stream, at: int) -> bool:
        """Whether an error at this place names this token."""
        return False

    def may_have_error(self, pattern: str) -> bool:
        return True

    def _macros_for(self, unit: CxxFile) -> Predefined:
        fixed = self._fixed
        if unit.name.endswith(".cu") and not self.target.rocm:
            fixed = fixed | {"__CUDACC__": 1, "__NVCC__": 1}
        return Predefined(
            self.target,
            fixed,
            lambda name: name in self.files.macros or any(u is not unit for u, _ in self.definers(name)),
            self.macro,
            lambda header: bool(self._ending_in(header)),
        )

    def definers(self, name: str) -> list[tuple[CxxFile, Macro]]:
        """Every definition of a macro in the project's own files."""
        return self._all_macros.get(name, [])

    @cached_property
    def _all_macros(self) -> dict[str, list[tuple[CxxFile, Macro]]]:
        found = defaultdict(list)
        for unit in self._own:
            for definition in unit.all_definitions.values():
                found[definition.name].append((unit, definition.macro))
        return found

    def macro(self, name: str) -> Macro | None:
        """What the name stands for, if the project defines it once only and no build script does."""
        definers = self.definers(name)
        if len(definers) != 1 or name in self.files.macros:
            return None
        unit, macro = definers[0]
        place = next(one.directive.start for one in unit.all_definitions.values() if one.name == name)
        guarded = bool(unit.guard and unit.guard.keyword == "define")
        return macro if len(unit.branches_at(place)) <= guarded else None

    def resolve(self, unit: CxxFile, include: Include) -> str | None:
        """The project's file that an #include means. The include path is not known, so the nearest is taken."""
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(unit.name), include.path))
        if include.quoted and beside in self._by_base.get(posixpath.basename(beside), ()):
            return beside
        candidates = self._candidates(re.sub(r"^(\.\.?/)+", "", include.path))
        if not candidates or (not include.quoted and api.std_header(include.path)):
            return None
        return max(candidates, key=lambda name: (len(posixpath.commonpath([name, unit.name])), -len(name)))

    def included_by(self, unit: CxxFile) -> list[tuple[Include, CxxFile | None]]:
        if unit.name not in self._included:
            names = ((include, self.resolve(unit, include)) for include in unit.includes)
            self._included[unit.name] = [(one, self.unit(name) if name else None) for one, name in names]
        return self._included[unit.name]

    def closure(self, unit: CxxFile) -> list[CxxFile]:
        """The file and all of the project's that it includes."""
        if unit.name not in self._closures:
            found, waiting = {unit: None}, [unit]
            while waiting:
                for _, other in self.included_by(waiting.pop()):
                    if other and other not in found:
                        found[other] = None
                        waiting.append(other)
            self._closures[unit.name] = list(found)
        return self._closures[unit.name]

    @cached_property
    def roots(self) -> list[CxxFile]:
        return [unit for unit in self._own if unit.name.endswith(SOURCES)]

    def roots_of(self, unit: CxxFile) -> list[CxxFile]:
        return self._roots_by_unit.get(unit, [])

    @cached_property
    def _roots_by_unit(self) -> dict[CxxFile, list[CxxFile]]:
        found = defaultdict(list)
        for root in self.roots:
            for unit in self.closure(root):
                found[unit].append(root)
        return found

    def visible(self, unit: CxxFile) -> list[CxxFile]:
        """Every file that is compiled together with this one."""
        if unit.name not in self._visible:
            together = (other for root in (unit, *self.roots_of(unit)) for other in self.closure(root))
            self._visible[unit.name] = list(dict.fromkeys(together))
        return self._visible[unit.name]

    def defines(self, unit: CxxFile, name: str) -> bool:
        """Whether the name is the project's own wherever this file is compiled."""
        if name in self.files.macros:
            return True
        if (unit, name) not in self._defined:
            together = (self.closure(root) for root in self.roots_of(unit) or [unit])
            self._defined[unit, name] = all(
                any(other.declares(name) for other in closure) for closure in together
            )
        return self._defined[unit, name]

    def outside_headers(self, units: Iterable[CxxFile]) -> set[str]:
        return {include.path for unit in units for include, own in self.included_by(unit) if not own}

    def namespaces_used(self, unit: CxxFile) -> set[str]:
        """Those of torch, CUB and Thrust that a `using namespace` opens wherever this file is compiled."""
        opening = self._namespaces_opened
        together = set(self.visible(unit)) if opening else ()
        return {name for other, names in opening.items() if other in together for name in names}

    @cached_property
    def _namespaces_opened(self) -> dict[CxxFile, set[str]]:
        found = defaultdict(set)
        for unit in (unit for unit in self.units if _OPENS_A_LIBRARY.search(unit.text)):
            for code, at in unit.uses(frozenset(["using"])):
                if code[at + 1] == "namespace" and ";" in (rest := code.texts[at + 2 : at + 10]):
                    found[unit].add("".join(rest[: rest.index(";")]).removeprefix("::"))
        return found

    def may_match(self, unit: CxxFile, pattern: Pattern) -> bool:
        """Saves reading the many files that have a `get` or a `Max` and nothing to do with the library."""
        if not pattern.words <= unit.words or not pattern.sign.search(unit.text):
            return False
        qualified = not pattern.scope or not unit.words.isdisjoint(pattern.scope_words)
        return qualified or bool(self.namespaces_used(unit))

    def cxx_units(self) -> Iterator[CxxFile]:
        """Without C sources, and the headers that only they include."""
        return (unit for unit in self.units if not all(map(_is_c, self.roots_of(unit) or [unit])))


def _is_c(unit: CxxFile) -> bool:
    """torch's `load` gives every file to the C++ compiler, and some named .c rely on that."""
    needs_cxx = (
        include.path.startswith(("ATen/", "c10/", "torch/", "pybind11/")) for include in unit.includes
    )
    return unit.name.endswith(".c") and not any(needs_cxx)

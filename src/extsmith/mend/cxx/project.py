"""A project's C++ files, and which of them are compiled together."""

from __future__ import annotations

import posixpath
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from extsmith.cxx.lexer import ScanItem
from extsmith.cxx.walk import Scans
from extsmith.mend.cxx.file import CxxFile
from extsmith.mend.cxx.patterns import Pattern
from extsmith.mend.cxx.stream import Stream
from extsmith.mend.draft import Draft
from extsmith.mend.files import Files, is_generated
from extsmith.mend.target import MendTarget

_USING_A_LIBRARY = re.compile(r"using\s+namespace\s+(::)?(at|torch|c10|cub|thrust)\b")
_LIBRARY_MARKERS = ("/cub/cub.cuh", "/thrust/version.h", "/ATen/ATen.h", "/pybind11/pybind11.h")


class CxxProject(ABC):
    """What the rules see. Subclasses say what is compiled: by static analysis, or by what a compiler read."""

    is_observed = False

    def __init__(self, draft: Draft, listing: Files, target: MendTarget, scans: Scans) -> None:
        self.draft = draft
        self.listing = listing
        self.target = target
        self.scans = scans
        # A vendored copy of a library that comes with torch or CUDA is never mended.
        self._libraries = tuple(
            posixpath.dirname(name) + "/" for name in listing.all if f"/{name}".endswith(_LIBRARY_MARKERS)
        )
        self.vendored_in_use: set[str] = set()  # namespaces whose old names a vendored copy supplies
        self._files: dict[str, CxxFile | None] = {}
        self._defined: dict[tuple[CxxFile, str], bool] = {}
        self._closures: dict[str, list[CxxFile]] = {}
        self._visible: dict[str, list[CxxFile]] = {}
        self._included: dict[str, list[tuple[ScanItem, CxxFile | None]]] = {}

    @abstractmethod
    def file_names(self) -> Iterable[str]:
        """Every file that is read."""

    @abstractmethod
    def root_names(self) -> Iterable[str]:
        """The files that are passed to the compiler."""

    @abstractmethod
    def resolve(self, file: CxxFile, include: ScanItem) -> str | None:
        """The file in the tree that an #include means."""

    @abstractmethod
    def is_read(self, name: str, number: int) -> bool:
        """See Coverage."""

    @abstractmethod
    def passes(self, name: str, number: int) -> frozenset[int]:
        """See Coverage."""

    @property
    @abstractmethod
    def whole(self) -> CxxProject:
        """The same project with every file and branch that some build may compile."""

    # Only a compiler can answer the next four questions: see ObservedProject.

    def lacks_header(self, file: CxxFile, header: str) -> bool:
        """Whether nothing else supplies a header that torch or CUDA has removed."""
        return True

    def is_foreign(self, file: CxxFile, name: str) -> bool:
        """Whether the name also occurs in a flag, or in a header of some other library."""
        return False

    def is_rejected_at(self, file: CxxFile, stream: Stream, at: int) -> bool:
        """Whether the compiler reported an error about this token."""
        return False

    def may_have_error(self, pattern: str, source: CxxFile | None = None) -> bool:
        """In the compile of `source`, or else in any."""
        return True

    def file(self, name: str) -> CxxFile | None:
        if name not in self._files:
            is_ours = not name.startswith(self._libraries) and not is_generated(name)
            scan = self.scans.of(self.listing.tree, name) if is_ours else None
            self._files[name] = CxxFile(name, scan, self) if scan else None
        return self._files[name]

    @cached_property
    def files(self) -> list[CxxFile]:
        return list(filter(None, map(self.file, self.file_names())))

    @cached_property
    def roots(self) -> list[CxxFile]:
        return list(filter(None, map(self.file, dict.fromkeys(self.root_names()))))

    def macro_bodies(self, name: str) -> list[Stream]:
        """The body of each definition of a macro in the project."""
        files = (file for file in self.files if name in file.words)
        return [body for file in files for body in file.macro_bodies if body.macro == name]

    def is_external(self, file: CxxFile, include: ScanItem) -> bool:
        name = self.resolve(file, include)
        return not (name and self.file(name))

    def included_by(self, file: CxxFile) -> list[tuple[ScanItem, CxxFile | None]]:
        if file.name not in self._included:
            names = ((include, self.resolve(file, include)) for include in file.includes)
            self._included[file.name] = [(item, self.file(name) if name else None) for item, name in names]
        return self._included[file.name]

    def closure(self, file: CxxFile) -> list[CxxFile]:
        """The file and every project file that it includes, directly or not."""
        if file.name not in self._closures:
            found, waiting = {file: None}, [file]
            while waiting:
                for _, other in self.included_by(waiting.pop()):
                    if other and other not in found:
                        found[other] = None
                        waiting.append(other)
            self._closures[file.name] = list(found)
        return self._closures[file.name]

    def roots_of(self, file: CxxFile) -> list[CxxFile]:
        return self._roots_by_file.get(file, [])

    @cached_property
    def _roots_by_file(self) -> dict[CxxFile, list[CxxFile]]:
        found = defaultdict(list)
        for root in self.roots:
            for file in self.closure(root):
                found[file].append(root)
        return found

    def visible(self, file: CxxFile) -> list[CxxFile]:
        """Every file that is compiled together with this one."""
        if file.name not in self._visible:
            together = (other for root in (file, *self.roots_of(file)) for other in self.closure(root))
            self._visible[file.name] = list(dict.fromkeys(together))
        return self._visible[file.name]

    def defines(self, file: CxxFile, name: str) -> bool:
        """Whether the project defines the name wherever this file is compiled."""
        if name in self.listing.macros:
            return True
        if (file, name) not in self._defined:
            together = (self.closure(root) for root in self.roots_of(file) or [file])
            self._defined[file, name] = all(
                any(other.declares(name) for other in closure) for closure in together
            )
        return self._defined[file, name]

    def outside_headers(self, files: Iterable[CxxFile]) -> set[str]:
        return {include.subject for file in files for include, own in self.included_by(file) if not own}

    def namespaces_used(self, file: CxxFile) -> set[str]:
        """The namespaces of torch, CUB and Thrust that a `using namespace` opens wherever this file is compiled."""
        opening = self._namespaces_opened
        together = set(self.visible(file)) if opening else ()
        return {name for other, names in opening.items() if other in together for name in names}

    @cached_property
    def _namespaces_opened(self) -> dict[CxxFile, set[str]]:
        found = defaultdict(set)
        for file in (
            file for file in self.files if "using" in file.words and _USING_A_LIBRARY.search(file.text)
        ):
            for code, at in file.uses(frozenset(["using"])):
                if code[at + 1] == "namespace" and ";" in (rest := code.texts[at + 2 : at + 10]):
                    found[file].add("".join(rest[: rest.index(";")]).removeprefix("::"))
        return found

    def may_match(self, file: CxxFile, pattern: Pattern) -> bool:
        """A quick test that skips the many files with a `get` or a `Max` that is not the library's."""
        if not pattern.words <= file.words or not pattern.prefilter.search(file.text):
            return False
        qualified = not pattern.scope or not file.words.isdisjoint(pattern.scope_words)
        return qualified or bool(self.namespaces_used(file))

    def cxx_files(self) -> Iterator[CxxFile]:
        """All files except C sources and the headers that only they include."""
        if not any(file.name.endswith(".c") for file in self.files):
            return iter(self.files)
        return (file for file in self.files if not all(map(_is_c, self.roots_of(file) or [file])))


def _is_c(file: CxxFile) -> bool:
    """torch's `load` gives every file to the C++ compiler, and some named .c rely on that."""
    needs_cxx = (
        include.subject.startswith(("ATen/", "c10/", "torch/", "pybind11/")) for include in file.includes
    )
    return file.name.endswith(".c") and not any(needs_cxx)

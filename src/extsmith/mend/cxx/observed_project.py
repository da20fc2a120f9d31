"""A project's C++ files as a compiler really read them."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from extsmith.compile.rejections import names_in
from extsmith.cxx.external_headers import library_of
from extsmith.cxx.lexer import ScanItem
from extsmith.cxx.walk import Scans, files_named, nearest
from extsmith.mend.cxx.file import CxxFile
from extsmith.mend.cxx.project import CxxProject
from extsmith.mend.cxx.static_project import AnyBuildProject
from extsmith.mend.cxx.stream import Stream
from extsmith.mend.draft import Draft
from extsmith.mend.files import Files, is_generated
from extsmith.mend.observed import CompilerError, RejectedCompile
from extsmith.mend.target import MendTarget
from extsmith.model.source_tree import joined


class ObservedProject(CxxProject):
    """Only the files and branches that the rejected compiles read. No #if is evaluated here."""

    is_observed = True

    def __init__(
        self, draft: Draft, listing: Files, target: MendTarget, compiles: Sequence[RejectedCompile]
    ) -> None:
        super().__init__(draft, listing, target, Scans())
        self._compiles = compiles
        self._readers: dict[str, list[RejectedCompile]] = defaultdict(list)
        for reader in compiles:
            for name in reader.lines:
                self._readers[name].append(reader)
        self._passes: dict[str, list[frozenset[int]]] = {}
        self._vendored_names: dict[str, set[str]] = {}
        self.errors: list[CompilerError] = [error for reader in compiles for error in reader.errors]

    def file_names(self) -> Iterable[str]:
        return sorted(self._readers)

    def root_names(self) -> Iterable[str]:
        return sorted(reader.source for reader in self._compiles)

    def file(self, name: str) -> CxxFile | None:
        return super().file(name) if name in self._readers and self.draft.document(name) else None

    def resolve(self, file: CxxFile, include: ScanItem) -> str | None:
        folder, header = posixpath.dirname(file.name), include.subject
        if include.quoted and self.listing.tree.kind(beside := joined(folder, header)) == "file":
            return beside
        if not include.quoted and library_of(header) == "std":
            return None
        return nearest(filter(self._readers.__contains__, files_named(self.listing.tree, header)), folder)

    def is_read(self, name: str, number: int) -> bool:
        return bool(self.passes(name, number))

    def passes(self, name: str, number: int) -> frozenset[int]:
        if name not in self._passes and (file := self.file(name)):
            self._passes[name] = self._passes_of(file)
        return self._passes[name][number]

    def _passes_of(self, file: CxxFile) -> list[frozenset[int]]:
        """A branch was taken if the preprocessor kept a line in it, or in a branch inside it."""
        taken: dict[int, set[tuple[int, ...]]] = defaultdict(set)
        for reader in self._readers[file.name]:
            for arch, lines in reader.lines[file.name].items():
                innermost = {file.branches_at(file.document.start_of_line(line)) for line in lines} | {()}
                taken[arch] |= {path[:depth] for path in innermost for depth in range(len(path) + 1)}
        return [frozenset(arch for arch in taken if branch in taken[arch]) for branch in file.branches]

    @cached_property
    def whole(self) -> CxxProject:
        listing = Files(self.listing.top, self.listing.project)
        listing.cxx = sorted({*listing.cxx, *self._readers})
        return AnyBuildProject(Draft(self.draft.top), listing, self.target, self.scans)

    def closure(self, file: CxxFile) -> list[CxxFile]:
        if file.name not in self._closures:
            read = [name for reader in self._compiles if reader.source == file.name for name in reader.lines]
            if read:
                self._closures[file.name] = list(filter(None, map(self.file, dict.fromkeys(read))))
        return super().closure(file)

    def lacks_header(self, file: CxxFile, header: str) -> bool:
        return any(header in reader.missing for reader in self._readers[file.name])

    def is_foreign(self, file: CxxFile, name: str) -> bool:
        return any(
            name in reader.foreign or any(name in self._names_if_vendored(path) for path in reader.lines)
            for reader in self._readers[file.name]
        )

    def _names_if_vendored(self, path: str) -> set[str]:
        if path not in self._vendored_names:
            is_vendored = not self.file(path) and not is_generated(path)
            document = self.draft.document(path) if is_vendored else None
            self._vendored_names[path] = names_in(document.text) if document else set()
        return self._vendored_names[path]

    def is_rejected_at(self, file: CxxFile, stream: Stream, at: int) -> bool:
        named = re.compile(rf"\b{stream[at]}\b")
        # nvcc reports an error in a macro at its use, and one in a macro's argument where the call begins.
        first = outer = at
        while (outer := stream.parent[outer]) != -1:
            first = outer if stream[outer] == "(" else first
        start, end = (file.document.line_of(stream.tokens[index].start) for index in (first, at))
        return any(
            (stream.macro or (error.file == file.name and start <= error.line <= end))
            and named.search(error.message)
            for error in self.errors
        )

    def may_have_error(self, pattern: str, source: CxxFile | None = None) -> bool:
        compiles = (reader for reader in self._compiles if not source or reader.source == source.name)
        errors = (error for reader in compiles for error in reader.errors)
        return any(re.search(pattern, f"{error.file}: {error.message}") for error in errors)

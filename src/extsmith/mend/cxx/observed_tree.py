"""The C++ files of a project as the compiler read them, in place of what reading the source suggests."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from functools import cached_property

from extsmith.compile.rejections import names_in
from extsmith.mend.cxx.lexer import Stream
from extsmith.mend.cxx.tree import CxxProject
from extsmith.mend.cxx.unit import CxxFile
from extsmith.mend.draft import Document, Draft
from extsmith.mend.files import GENERATED_PREFIX, Files
from extsmith.mend.observed import CompilerError, RejectedCompile
from extsmith.mend.target import MendTarget


class ObservedTree(CxxProject):
    """It holds only the files and branches that the `compiles` read."""

    is_observed = True

    def __init__(
        self, draft: Draft, files: Files, target: MendTarget, compiles: Sequence[RejectedCompile]
    ) -> None:
        self._compiles = compiles
        self._readers: dict[str, list[RejectedCompile]] = defaultdict(list)
        for each in compiles:
            for name in each.lines:
                self._readers[name].append(each)
        self._vendored_names: dict[str, set[str]] = {}
        self.errors: list[CompilerError] = [error for each in compiles for error in each.errors]
        self._all_cxx = sorted({*files.cxx, *self._readers})
        files.cxx = sorted(self._readers)
        super().__init__(draft, files, target)

    @cached_property
    def whole(self) -> CxxProject:
        files = copy(self.files)
        files.cxx = self._all_cxx
        return CxxProject(Draft(self.draft.top), files, self.target)

    def _new_unit(self, document: Document) -> CxxFile | None:
        kept: dict[int, set[int]] = defaultdict(set)
        for reader in self._readers.get(document.name, ()):
            for arch, lines in reader.lines[document.name].items():
                kept[arch] |= lines
        return CxxFile(document, self._macros_for, (), kept) if kept else None

    def _candidates(self, path: str) -> list[str]:
        return [name for name in super()._candidates(path) if name in self._readers]

    def closure(self, unit: CxxFile) -> list[CxxFile]:
        if unit.name not in self._closures:
            read = [name for each in self._compiles if each.source == unit.name for name in each.lines]
            if read:
                self._closures[unit.name] = list(filter(None, map(self.unit, dict.fromkeys(read))))
        return super().closure(unit)

    @cached_property
    def roots(self) -> list[CxxFile]:
        return list(filter(None, map(self.unit, sorted({each.source for each in self._compiles}))))

    def lacks_header(self, unit: CxxFile, header: str) -> bool:
        return any(header in reader.missing for reader in self._readers[unit.name])

    def is_foreign(self, unit: CxxFile, name: str) -> bool:
        return any(
            name in reader.foreign or any(name in self._names_if_vendored(file) for file in reader.lines)
            for reader in self._readers[unit.name]
        )

    def _names_if_vendored(self, file: str) -> set[str]:
        if file not in self._vendored_names:
            is_vendored = not self.unit(file) and not file.rpartition("/")[2].startswith(GENERATED_PREFIX)
            document = self.draft.document(file) if is_vendored else None
            self._vendored_names[file] = names_in(document.text) if document else set()
        return self._vendored_names[file]

    def is_rejected_at(self, unit: CxxFile, stream: Stream, at: int) -> bool:
        named = re.compile(rf"\b{stream[at]}\b")
        # nvcc reports an error in a macro at its use, and one in a macro's argument where the call begins.
        first = outer = at
        while (outer := stream.parent[outer]) != -1:
            first = outer if stream[outer] == "(" else first
        start, end = (unit.document.line_of(stream.tokens[each].start) for each in (first, at))
        return any(
            (stream.macro or (error.file == unit.name and start <= error.line <= end))
            and named.search(error.message)
            for error in self.errors
        )

    def may_have_error(self, pattern: str) -> bool:
        return any(re.search(pattern, f"{error.file}: {error.message}") for error in self.errors)

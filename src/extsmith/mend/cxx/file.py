"""One C++ file: the parts of it that are compiled, as tokens that rules can edit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Protocol

from extsmith.cxx.lexer import Scan, ScanItem, tokens
from extsmith.mend.cxx.stream import Stream, is_name
from extsmith.mend.draft import Document, Draft
from extsmith.model.errors import UsageError

_BEFORE_A_USE = frozenset(("return", "else", "do", "new", "throw", "case", "co_return", "and", "or", "not"))


class Coverage(Protocol):
    """Says which items of a file are compiled. `number` is an index into `Scan.items`."""

    draft: Draft

    def is_read(self, name: str, number: int) -> bool:
        """Whether the compiler may see the item."""

    def passes(self, name: str, number: int) -> frozenset[int]:
        """The values of __CUDA_ARCH__ with which it is compiled. Empty if it must not be mended."""


class CxxFile:
    def __init__(self, name: str, scan: Scan, coverage: Coverage) -> None:
        self.name = name
        self.scan = scan
        self.text = scan.text
        self.words = scan.words  # a rule can skip a file that lacks its words
        self._coverage = coverage
        self._declared: dict[str, bool] = {}

    @cached_property
    def document(self) -> Document:
        """Only for a file in which `passes_at` has found something to mend."""
        document = self._coverage.draft.document(self.name)
        if not document or hash(document.text) != self.scan.source_hash:
            raise UsageError(f"{self.name} was changed while it was being read", "Run the command again")
        return document

    def passes_at(self, offset: int) -> frozenset[int]:
        """The values of __CUDA_ARCH__ with which this offset is compiled. Empty if it must not be mended."""
        number = self.scan.item_at(offset)
        return self._passes(number) if number < len(self.scan.items) else frozenset()

    def _passes(self, number: int) -> frozenset[int]:
        passes = self._coverage.passes(self.name, number)
        return frozenset() if passes and not self._coverage.draft.document(self.name) else passes

    def branches_at(self, offset: int) -> tuple[int, ...]:
        return self.branches[self.scan.item_at(offset)]

    @cached_property
    def branches(self) -> list[tuple[int, ...]]:
        """Before each item and after the last: the numbers of the items that opened the enclosing branches."""
        found: list[tuple[int, ...]] = [()]
        for number, item in enumerate(self.scan.items):
            outer = found[-1][:-1] if item.kind in ("elif", "else", "endif") else found[-1]
            found.append((*outer, number) if item.kind in ("if", "elif", "else") else outer)
        return found

    def _read(self, kind: str) -> list[ScanItem]:
        return [
            item
            for number, item in enumerate(self.scan.items)
            if item.kind == kind and self._coverage.is_read(self.name, number)
        ]

    @cached_property
    def includes(self) -> list[ScanItem]:
        return [item for item in self._read("include") if item.subject]

    @cached_property
    def definitions(self) -> list[ScanItem]:
        return self._read("define")

    @cached_property
    def code(self) -> Stream:
        """All that the compiler may see outside directives."""
        blocks = (tokens(self.text, item.start, item.end) for item in self._read("code"))
        return Stream([token for block in blocks for token in block])

    @cached_property
    def macro_bodies(self) -> list[Stream]:
        return [
            Stream(tokens(self.text, *item.span), item.subject, item.parameters or ())
            for item in self.definitions
        ]

    def uses(self, names: Callable[[str], object] | frozenset[str]) -> Iterator[tuple[Stream, int]]:
        """Each occurrence of one of the names in code that may be mended."""
        wanted = self.words & names if isinstance(names, frozenset) else set(filter(names, self.words))
        # Tokenizing is slow, so skip it if the names occur only in branches that are not compiled.
        wanted = {word for word in wanted if any(map(self._passes, self.scan.items_with(word)))}
        for stream in (self.code, *self.macro_bodies) if wanted else ():
            for at in sorted(at for word in wanted - set(stream.parameters) for at in stream.places(word)):
                if self.passes_at(stream.tokens[at].start):
                    yield stream, at

    def declares(self, name: str) -> bool:
        """Whether the file defines the name as a macro, a type or a function."""
        if name not in self.words:
            return False
        if name not in self._declared:
            is_macro = any(item.subject == name for item in self.definitions)
            self._declared[name] = is_macro or any(
                is_declaration(self.code, at) for at in self.code.places(name)
            )
        return self._declared[name]


def is_declaration(code: Stream, at: int) -> bool:
    before, following = code[at - 1], code[at + 1]
    if before in ("struct", "class", "enum", "union"):
        return following in ("{", ":", "final")
    if following == "=":
        return before == "using"
    if following == "(":
        if is_name(before):
            return before not in _BEFORE_A_USE
        return before in ("*", "&", ">") and code[code.after(at + 1)] in ("{", "const", "noexcept")
    if following != ";":
        return False
    first = at
    while first > 0 and code[first - 1] not in (";", "{", ")") and at - first < 60:
        first = code.partner.get(first - 1, first - 1) if code[first - 1] == "}" else first - 1
    return "typedef" in code.texts[first:at]

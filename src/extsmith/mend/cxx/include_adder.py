"""Adds an #include before the code that needs it, inside the same #if branch."""

from __future__ import annotations

import bisect
from collections import defaultdict

from extsmith.mend.cxx.file import CxxFile
from extsmith.mend.draft import Why


def _at_top_level(file: CxxFile, offset: int) -> bool:
    """Whether a place is between declarations, outside all brackets."""
    code = file.code
    before = bisect.bisect_left(code.tokens, offset, key=lambda token: token.start) - 1
    return before < 0 or (code.parent[before] == -1 and code[before] in (";", "}"))


def _encloses(file: CxxFile, place: int, use: int) -> bool:
    outer = file.branches_at(place)
    return place <= use and file.branches_at(use)[: len(outer)] == outer


def _place_for(file: CxxFile, use: int) -> int:
    """After the last #include or #if that comes before the use and encloses it; else before the first code."""
    items = file.scan.items
    for item in reversed(items):
        is_guard = item is items[0] and file.scan.guard
        suits = item.kind in ("include", "if", "elif", "else") or is_guard
        if suits and _encloses(file, item.end, use) and _at_top_level(file, item.end):
            return item.end
    return items[0].start


class IncludeAdder:
    def __init__(self) -> None:
        self._places: dict[tuple[str, str], list[int]] = defaultdict(list)

    def note(self, file: CxxFile, header: str, place: int) -> None:
        """Records that another edit puts the header there."""
        self._places[file.name, header].append(place)

    def covers(self, file: CxxFile, header: str, use: int) -> bool:
        present = (include.end for include in file.includes if include.subject == header[1:-1])
        return any(_encloses(file, place, use) for place in (*present, *self._places[file.name, header]))

    def add(self, file: CxxFile, header: str, use: int, why: Why | None) -> None:
        """`header` comes with its quotes or angle brackets."""
        if not self.covers(file, header, use):
            place = _place_for(file, use)
            self.note(file, header, place)
            file.document.insert_lines(place, f"#include {header}", why)

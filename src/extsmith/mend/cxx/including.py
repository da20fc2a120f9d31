"""Adds an #include where every use that needs it will see it, and no other configuration does."""

from __future__ import annotations

import bisect
from collections import defaultdict

from extsmith.mend.cxx.unit import CxxFile
from extsmith.mend.draft import Why

_PLACES = ("include", "if", "ifdef", "ifndef", "elif", "else")


def _at_top_level(unit: CxxFile, offset: int) -> bool:
    """Whether a place is between declarations, outside all brackets."""
    code = unit.code
    before = bisect.bisect_left(code.tokens, offset, key=lambda token: token.start) - 1
    return before < 0 or (code.parent[before] == -1 and code[before] in (";", "}"))


def _encloses(unit: CxxFile, place: int, use: int) -> bool:
    outer = unit.branches_at(place)
    return place <= use and unit.branches_at(use)[: len(outer)] == outer


def _place_for(unit: CxxFile, use: int) -> int:
    """After the last #include or #if that comes before the use and governs it; else before the first code."""
    for directive in reversed(unit.directives):
        place = directive.end
        suits = directive.keyword in _PLACES or directive is unit.guard
        if suits and _encloses(unit, place, use) and _at_top_level(unit, place):
            return place
    starts = [*(token.start for token in unit.code.tokens[:1]), *(one.start for one in unit.directives[:1])]
    return min(starts)


class Includer:
    def __init__(self) -> None:
        self._places: dict[tuple[str, str], list[int]] = defaultdict(list)

    def note(self, unit: CxxFile, header: str, place: int) -> None:
        """Says that another edit puts the header there."""
        self._places[unit.name, header].append(place)

    def covers(self, unit: CxxFile, header: str, use: int) -> bool:
        present = (one.directive.end for one in unit.includes if one.path == header[1:-1])
        return any(_encloses(unit, place, use) for place in (*present, *self._places[unit.name, header]))

    def add(self, unit: CxxFile, header: str, use: int, why: Why | None) -> None:
        """`header` comes with its quotes or angle brackets."""
        if not self.covers(unit, header, use):
            place = _place_for(unit, use)
            self.note(unit, header, place)
            unit.document.insert_lines(place, f"#include {header}", why)

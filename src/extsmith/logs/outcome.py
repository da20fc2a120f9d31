"""Whether the build in a log succeeded, and which of its errors it lived through."""

from __future__ import annotations

import re
from bisect import bisect_left
from itertools import islice
from typing import NamedTuple

from extsmith.knowledge.files import table
from extsmith.knowledge.patterns import first_match, matches
from extsmith.logs.diagnostics import Diagnostic
from extsmith.logs.page import Page
from extsmith.model.cause import Evidence

_ASIDE = re.compile(r"\d+ \||\S+: (?:warning|note)[ :]")  # echoed source, or a warning's own words


class BuildTimeline(NamedTuple):
    """Offsets of the lines that mark each turn of a build, in order."""

    started: list[int]
    failed: list[int]
    succeeded: list[int]
    recovered: list[int]
    built: list[int]  # a success that also shows that a build was under way
    tries: list[tuple[int, int]]  # where a script tried something optional, and went on without it

    def survived(self, offset: int) -> bool:
        """Whether a build was under way at `offset` and went on to succeed."""
        if self.recovered and offset < self.recovered[-1]:
            return True
        if any(start <= offset < end for start, end in self.tries):
            return True
        under_way = self.started and offset >= self.started[0]
        ends = self.succeeded if under_way else [] if self.started else self.built
        success, failure = _next(ends, offset), _next(self.failed, offset)
        return success is not None and (failure is None or success < failure)


def _next(offsets: list[int], offset: int) -> int | None:
    at = bisect_left(offsets, offset)
    return offsets[at] if at < len(offsets) else None


def find_course(page: Page) -> BuildTimeline:
    signs, text = table("facts")["course"], page.text.folded
    tries = (found for sign in table("facts")["tries"] for found in islice(matches(sign, page.text), 300))
    return BuildTimeline(
        tries=[(text.rfind(" ", 0, found.start()) + 1, found.end()) for found in tries],
        **{
            turn: sorted(found.start() for sign in signs[turn] for found in matches(sign, page.text))
            for turn in signs
        },
    )


def real_errors(page: Page, diagnostics: list[Diagnostic], course: BuildTimeline) -> list[Diagnostic]:
    """Those that are neither harmless nor lived through; wrappers last."""
    finished = course.succeeded[-1] if course.succeeded else len(page.flat)
    errors = [
        one
        for one in diagnostics
        if one.severity == "error"
        and not course.survived(one.start)
        and not _is_quoted(page, one)
        # What a program prints once it is built, such as "max error: 0.0", is its own business.
        and (
            one.start < finished or one.file or one.is_exception or one.start == page.line_span(one.start)[0]
        )
    ][:100]
    kept = [error for error in errors if not is_harmless(page, error)]
    return sorted(kept, key=lambda error: is_wrapper(page, error))


def _is_quoted(page: Page, error: Diagnostic) -> bool:
    start, end = page.line_span(error.start)
    return not error.file and end - start < 300 and bool(_ASIDE.match(page.text.folded, start, error.start))


def is_harmless(page: Page, error: Diagnostic) -> bool:
    signs = (sign for row in table("facts")["harmless"] for sign in row["match"])
    return bool(first_match(signs, _opening(page, error)))


def is_wrapper(page: Page, error: Diagnostic) -> bool:
    return not error.file and bool(first_match(table("facts")["wrappers"], _opening(page, error)))


def _opening(page: Page, error: Diagnostic) -> str:
    return page.text.folded[error.start : min(error.end, error.message + 90)]


def quote(page: Page, error: Diagnostic) -> Evidence:
    # CMake puts its message on the lines below its head.
    more = 120 if page.text.folded.startswith("cmake ", error.start) else 1
    return page.evidence(error.start, min(error.message + more, len(page.flat)))


def harmless_notices(page: Page) -> tuple[str, ...]:
    return tuple(row["say"] for row in table("facts")["harmless"] if first_match(row["match"], page.text))

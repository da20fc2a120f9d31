"""Matches the signatures against a log, and sets aside what stands in a warning or a probe."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice

from extsmith.knowledge.patterns import IN_AN_ERROR, first_match, matches
from extsmith.knowledge.signatures import Signature, signatures
from extsmith.logs.diagnostics import Diagnostic, origin_of
from extsmith.logs.outcome import is_harmless, is_wrapper
from extsmith.logs.page import Page
from extsmith.model.reading import Symptom

_LOOKS, _KEPT = 300, 12  # for each pattern
_NEAR = 700
_HANDLED = "during handling of the above exception"
_NOT_A_MESSAGE = re.compile(
    r"-- (?!unsupported|package ')"  # CMake's status lines
    r"|\d+ \||raise \w+\(|warnings\.warn\("  # echoed source
    r"|(?:find|df|du|ls|grep): |warn(?:ing)? |w\d{4} \d\d:"  # a script looking around, and loggers' warnings
)

_CMAKE_WARNING = 450  # characters
_AFTER_A_CMAKE_WARNING = re.compile(
    r" -- |call stack|for project developers|\[\d+[/%]|sh: |make[:\[]|ninja: | \$ |traceback "
)
_ENDS_A_SCRIPT = re.compile(r"\[end of output\]|error: subprocess-exited-with-error")
_CONVERSATION = re.compile(
    r"\bi(?:'m|'ve| am| had| have| got| get| was| tried| think| saw)\b"
    r"|\b(?:me too|maybe|anyone|did you check|could it be)\b"
)


def find_symptoms(page: Page, diagnostics: list[Diagnostic], traits: frozenset[str]) -> list[Symptom]:
    finder = _SymptomFinder(page, diagnostics)
    return [
        symptom
        for number, row in enumerate(signatures())
        if traits.issuperset(row.traits) and traits.isdisjoint(row.not_traits)
        for pattern in row.match
        for symptom in islice(finder.symptoms(number, row, pattern), _KEPT)
    ]


class _SymptomFinder:
    def __init__(self, page: Page, diagnostics: list[Diagnostic]) -> None:
        self.page = page
        self.diagnostics = diagnostics
        self.starts = [diagnostic.start for diagnostic in diagnostics]
        errors = (one for one in diagnostics if one.severity == "error")
        self.log_is_fenced = any(page.fenced[page.index(one.start)] for one in errors)

    def symptoms(self, number: int, row: Signature, pattern: str) -> Iterator[Symptom]:
        for found in islice(matches(pattern, self.page.text), _LOOKS):
            placed = not pattern.startswith(IN_AN_ERROR) or self._is_in_a_message(found)
            if placed and (symptom := self._symptom(number, row, found)):
                yield symptom

    def _is_in_a_message(self, found: re.Match[str]) -> bool:
        if _ENDS_A_SCRIPT.match(self.page.text.folded, self.page.line_span(found.start())[1]):
            return True  # sys.exit("...") prints no head
        error = self._around(found)
        if not error or error.severity != "error" or found.end() > error.end:
            return False
        # CMake's messages, and some exceptions, begin on the line below the head.
        lines_below = self.page.index(found.start()) - self.page.index(error.start)
        near = found.start() - error.message < 250 and lines_below <= 2
        return near and not is_wrapper(self.page, error) and not is_harmless(self.page, error)

    def _around(self, found: re.Match[str]) -> Diagnostic | None:
        """A match may begin at "fatal" or a tool's name, just before the head of its own diagnostic."""
        at = bisect_right(self.starts, min(found.start() + 12, found.end() - 1)) - 1
        return self.diagnostics[at] if at >= 0 and found.start() < self.diagnostics[at].end else None

    def _continues(self, warning: Diagnostic, offset: int) -> bool:
        """CMake words a warning on the lines below its head."""
        text = self.page.text.folded
        if not text.startswith("cmake ", warning.start) or offset - warning.message > _CMAKE_WARNING:
            return False
        return not _AFTER_A_CMAKE_WARNING.search(text, warning.message, offset + 12)

    def _symptom(self, number: int, row: Signature, found: re.Match[str]) -> Symptom | None:
        page, text = self.page, self.page.text.folded
        start, end = found.span()
        line_start, line_end = page.line_span(start)
        # A line this long, or with several heads, is many lines that lost their breaks.
        heads = bisect_right(self.starts, line_end - 1) - bisect_right(self.starts, line_start - 1)
        run_together = heads > 2 or line_end - line_start > 700 or len(page.lines) == 1
        around = self._around(found)
        error = around if around and around.severity == "error" else None
        in_warning = bool(
            around and not error and around.start >= line_start and start - around.message < 250
        )
        in_warning = in_warning or bool(around and not error and self._continues(around, start))
        aside = in_warning or bool(_NOT_A_MESSAGE.match(text, line_start) and not run_together)
        if aside and not run_together and row.rank != "warning" and "note" not in found[0]:
            return None
        headed = error and error.start >= line_start
        if (
            not headed
            and len(page.lines) > 1
            and _CONVERSATION.search(text, max(line_start, start - 300), min(line_end, end + 300))
        ):
            return None
        origin = origin_of(error.file) if error else None
        if row.origin and not (origin and ("any" in row.origin or origin in row.origin)):
            return None
        before, after = text[max(0, start - _NEAR) : start], text[start : end + _NEAR]
        if (row.near and not first_match(row.near, before + after)) or first_match(
            row.not_near, before + after
        ):
            return None
        if error and (error.start >= line_start or error.file) and start - error.message < 250:
            start = min(start, error.start)
        handled = bool(error and error.is_exception and _HANDLED in text[end : error.end])
        in_prose = self.log_is_fenced and not page.fenced[page.index(start)]
        captured = {
            name: page.flat[slice(*found.span(name))] for name, value in found.groupdict().items() if value
        }
        return Symptom(
            signature=number,
            evidence=page.evidence(start, end),
            span=(start, end),
            values={**row.values, **captured},
            file=error.file if error else "",
            origin=origin,
            by_nvcc=bool(error and error.by_nvcc),
            before=before,
            after=after,
            doubtful=aside or handled or in_prose,
        )

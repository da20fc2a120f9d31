"""Matches the signatures against a log, and ignores matches in warnings and configure checks."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice

from extsmith.knowledge.patterns import IN_AN_ERROR, first_match, matches
from extsmith.knowledge.signatures import Signature, signatures
from extsmith.logs.cleanup import CleanLog
from extsmith.logs.diagnostics import Diagnostic, origin_of
from extsmith.logs.outcome import is_harmless, is_wrapper
from extsmith.model.parsed_log import Symptom

_MAX_MATCHES, _MAX_SYMPTOMS = 300, 12  # for each pattern
_CONTEXT_LENGTH = 700
_HANDLED = "during handling of the above exception"
_NOT_A_MESSAGE = re.compile(
    r"-- (?!unsupported|package ')"  # CMake's status lines
    r"|\d+ \||raise \w+\(|warnings\.warn\("  # echoed source
    r"|running command git "  # pip's own steps
    r"|(?:find|df|du|ls|grep): |warn(?:ing)? |w\d{4} \d\d:"  # shell tools, and loggers' warnings
)

_CMAKE_WARNING_LENGTH = 450  # characters
_AFTER_A_CMAKE_WARNING = re.compile(
    r" -- |call stack|for project developers|\[\d+[/%]|sh: |make[:\[]|ninja: | \$ |traceback "
)
_ENDS_A_SCRIPT = re.compile(r"\[end of output\]|error: subprocess-exited-with-error")
_CONVERSATION = re.compile(
    r"\bi(?:'m|'ve| am| had| have| got| get| was| tried| think| saw)\b"
    r"|\b(?:me too|maybe|anyone|did you check|could it be)\b"
)


def find_symptoms(log: CleanLog, diagnostics: list[Diagnostic], traits: frozenset[str]) -> list[Symptom]:
    finder = _SymptomFinder(log, diagnostics)
    return [
        symptom
        for number, signature in enumerate(signatures())
        if traits.issuperset(signature.traits) and traits.isdisjoint(signature.not_traits)
        for pattern in signature.match
        for symptom in islice(finder.symptoms(number, signature, pattern), _MAX_SYMPTOMS)
    ]


class _SymptomFinder:
    def __init__(self, log: CleanLog, diagnostics: list[Diagnostic]) -> None:
        self.log = log
        self.diagnostics = diagnostics
        self.starts = [diagnostic.start for diagnostic in diagnostics]
        self.first_matches: dict[str, re.Match[str] | None] = {}
        errors = (diagnostic for diagnostic in diagnostics if diagnostic.severity == "error")
        self.errors_in_code_block = any(
            log.in_code_blocks[log.index(diagnostic.start)] for diagnostic in errors
        )

    def symptoms(self, number: int, signature: Signature, pattern: str) -> Iterator[Symptom]:
        for found in islice(matches(pattern, self.log.text), _MAX_MATCHES):
            placed = self._in_a_message(found) if pattern.startswith(IN_AN_ERROR) else found
            if placed and (symptom := self._symptom(number, signature, placed)):
                yield symptom

    def _in_a_message(self, found: re.Match[str]) -> re.Match[str] | None:
        """A match that starts in the source line above a message may hide a shorter one inside it."""
        if self._is_in_a_message(found):
            return found
        inner = found.re.search(found.string, found.start() + 1, found.end())
        return inner if inner and self._is_in_a_message(inner) else None

    def _is_in_a_message(self, found: re.Match[str]) -> bool:
        if _ENDS_A_SCRIPT.match(self.log.text.folded, self.log.line_span(found.start())[1]):
            return True  # sys.exit("...") prints no "error:" label
        error = self._diagnostic_at(found)
        if not error or error.severity != "error" or found.end() > error.end:
            return False
        # CMake's messages, and some exceptions, begin on the line below the label.
        lines_below = self.log.index(found.start()) - self.log.index(error.start)
        near = found.start() - error.message < 250 and lines_below <= 2
        return near and not is_wrapper(self.log, error) and not is_harmless(self.log, error)

    def _diagnostic_at(self, found: re.Match[str]) -> Diagnostic | None:
        """A match may begin at "fatal" or a tool's name, just before the label of its own diagnostic."""
        at = bisect_right(self.starts, min(found.start() + 12, found.end() - 1)) - 1
        return self.diagnostics[at] if at >= 0 and found.start() < self.diagnostics[at].end else None

    def _continues(self, warning: Diagnostic, offset: int) -> bool:
        """CMake prints a warning's text on the lines below its label."""
        text = self.log.text.folded
        if not text.startswith("cmake ", warning.start) or offset - warning.message > _CMAKE_WARNING_LENGTH:
            return False
        return not _AFTER_A_CMAKE_WARNING.search(text, warning.message, offset + 12)

    def _earlier(self, signature: Signature, offset: int) -> re.Match[str] | None:
        for pattern in signature.earlier:
            if pattern not in self.first_matches:
                self.first_matches[pattern] = first_match([pattern], self.log.text)
            if (found := self.first_matches[pattern]) and found.start() < offset:
                return found
        return None

    def _symptom(self, number: int, signature: Signature, found: re.Match[str]) -> Symptom | None:
        log, text = self.log, self.log.text.folded
        start, end = found.span()
        line_start, line_end = log.line_span(start)
        # A line this long, or with several labels, is several lines that lost their line breaks.
        labels = bisect_right(self.starts, line_end - 1) - bisect_right(self.starts, line_start - 1)
        run_together = labels > 2 or line_end - line_start > 700 or len(log.lines) == 1
        enclosing = self._diagnostic_at(found)
        error = enclosing if enclosing and enclosing.severity == "error" else None
        in_warning = bool(
            enclosing and not error and enclosing.start >= line_start and start - enclosing.message < 250
        )
        in_warning = in_warning or bool(enclosing and not error and self._continues(enclosing, start))
        outside_error = in_warning or bool(_NOT_A_MESSAGE.match(text, line_start) and not run_together)
        if outside_error and not run_together and signature.rank != "warning" and "note" not in found[0]:
            return None
        on_error_line = error and error.start >= line_start
        if (
            not on_error_line
            and len(log.lines) > 1
            and _CONVERSATION.search(text, max(line_start, start - 300), min(line_end, end + 300))
        ):
            return None
        origin = origin_of(error.file) if error else None
        if signature.origin and not (origin and ("any" in signature.origin or origin in signature.origin)):
            return None
        before, after = text[max(0, start - _CONTEXT_LENGTH) : start], text[start : end + _CONTEXT_LENGTH]
        if (signature.near and not first_match(signature.near, before + after)) or first_match(
            signature.not_near, before + after
        ):
            return None
        earlier = self._earlier(signature, start)
        if signature.earlier and not earlier:
            return None
        if error and (error.start >= line_start or error.file) and start - error.message < 250:
            start = min(start, error.start)
        handled = bool(error and error.is_exception and _HANDLED in text[end : error.end])
        in_prose = self.errors_in_code_block and not log.in_code_blocks[log.index(start)]
        captured = {
            name: log.flat[slice(*match.span(name))]
            for match in filter(None, (earlier, found))
            for name, value in match.groupdict().items()
            if value
        }
        return Symptom(
            signature=number,
            evidence=log.evidence(start, end),
            span=(start, end),
            values={**signature.values, **captured},
            file=error.file if error else "",
            origin=origin,
            by_nvcc=bool(error and error.by_nvcc),
            before=before,
            after=after,
            doubtful=outside_error or handled or in_prose,
        )

"""Finds the errors that are not why a program stopped: those of optional imports, and of cleaning up."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from extsmith.knowledge.files import table
from extsmith.knowledge.patterns import first_match, matches
from extsmith.logs.cleanup import CleanLog

_MAX_MATCHES = 300  # for each pattern
_MAX_IMPORTS = 50
_MAX_LINE_LENGTH = 500  # a longer line is several that lost their line breaks
_MAX_TRACEBACK_LENGTH = 3000
_EXCEPTION = re.compile(r"\b[A-Z]\w{0,60}Error: ")


def find_side_errors(log: CleanLog, failures: list[int]) -> list[tuple[int, int]]:
    """`failures` are the offsets at which the log says that a build failed."""
    ignored = (found.span() for found in _find_all(log, table("facts")["ignored_errors"]))
    spans = (*ignored, *_failed_cleanups(log), *_survived_imports(log, failures))
    return [(log.flat.rfind(" ", 0, start) + 1, end) for start, end in spans]


def _find_all(log: CleanLog, patterns: Iterable[str]) -> list[re.Match[str]]:
    found = (match for pattern in patterns for match in islice(matches(pattern, log.text), _MAX_MATCHES))
    return sorted(found, key=re.Match.start)


def _failed_cleanups(log: CleanLog) -> Iterator[tuple[int, int]]:
    patterns = table("side_errors")["cleanup"]
    starts = _find_all(log, patterns["starts"])
    ends = _find_all(log, patterns["ends"]) if starts else []
    for start in starts:
        # Without its end, the rest of the text may be about something else.
        if end := next((found for found in ends if found.start() >= start.end()), None):
            yield start.start(), end.end()


def _survived_imports(log: CleanLog, failures: list[int]) -> Iterator[tuple[int, int]]:
    patterns = table("side_errors")["imports"]
    imports = [found for found in _find_all(log, patterns["failed"]) if found[1] != "torch"]
    if not imports:
        return
    builds = _find_all(log, patterns["then_built"])
    last_error = max([*failures, log.flat.rfind("Error: ")])
    for failed in imports[:_MAX_IMPORTS]:
        start, end = log.line_span(failed.start())
        if end > last_error or end - start > _MAX_LINE_LENGTH:
            continue
        if _is_optional(log, failed) or _is_then_built(log, failed, builds, failures):
            yield start, end


def _traceback_start(log: CleanLog, offset: int) -> int | None:
    start = log.text.folded.rfind("traceback (most", max(0, offset - _MAX_TRACEBACK_LENGTH), offset)
    return start if start >= 0 else None


def _is_optional(log: CleanLog, failed: re.Match[str]) -> bool:
    patterns, text = table("side_errors")["imports"], log.text.folded
    start, end = log.line_span(failed.start())
    last_error = log.line_span(log.flat.rfind("Error: "))
    if last_error[0] >= end and failed[1] in text[slice(*last_error)]:
        return False  # the program needed it after all
    if not _EXCEPTION.match(log.flat, start):
        return bool(first_match(patterns["optional"], text[start:end]))
    traceback = _traceback_start(log, start)
    return bool(traceback and first_match(patterns["announced"], text[slice(*log.line_span(traceback - 1))]))


def _is_then_built(
    log: CleanLog, failed: re.Match[str], builds: list[re.Match[str]], failures: list[int]
) -> bool:
    build = next((found for found in builds if found.start() > failed.end()), None)
    if not build or (failures and failures[0] < build.start()):
        return False
    start = _traceback_start(log, failed.start())
    traceback = log.text.folded[log.line_span(failed.start())[0] if start is None else start : failed.start()]
    if first_match(table("side_errors")["imports"]["in_a_build"], traceback):
        return False
    return bool(failures) or build[0] == "_jit_compile"

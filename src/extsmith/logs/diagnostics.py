"""Finds the messages of compilers, linkers, CMake, pip and Python, and the file that each refers to."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from extsmith.knowledge.files import table
from extsmith.knowledge.patterns import first_match
from extsmith.logs.cleanup import CleanLog

_SEVERITY = re.compile(
    r"(?P<word>error|exception|warning|fatal|note|remark)(?P<code> ?[a-z]{1,4}\d{3,5}| #\d+(?:-d)?)? ?:(?!:)"
    r"|cmake (?:deprecation )?(?P<cmake>error|warning)|\[(?P<tag>warning|error)\]"
)
_POSITION = re.compile(
    r"(?:(?P<edg>\(\d+\))|\(\d+, ?\d+\)|:\d+(?::\d+)?) ?: ?(?:fatal |catastrophic |internal compiler )?$"
)
_MAX_MESSAGE_LENGTH = 600


class Diagnostic(NamedTuple):
    severity: Literal["error", "warning", "note"]
    start: int
    message: int  # offset of the text after "error:"
    end: int
    file: str = ""
    by_nvcc: bool = False
    is_exception: bool = False


def find_diagnostics(log: CleanLog) -> list[Diagnostic]:
    """In log order. They are split at labels such as "error:", because line breaks may have been lost."""
    found: list[Diagnostic] = []
    for label in _SEVERITY.finditer(log.text.folded):
        diagnostic = _diagnostic(log, label, found[-1].message if found else 0)
        if found and found[-1].end > diagnostic.start:
            found[-1] = found[-1]._replace(end=diagnostic.start)
        found.append(diagnostic)
    return found


def _diagnostic(log: CleanLog, label: re.Match[str], previous_end: int) -> Diagnostic:
    text = log.text.folded
    word = label["word"] or label["cmake"] or label["tag"]
    position = _POSITION.search(text, max(previous_end, label.start() - 44), label.start())
    name_end = position.start() if position else label.start()
    earliest = max(previous_end, name_end - 400)
    start = max(earliest, text.rfind(" ", earliest, name_end) + 1)
    return Diagnostic(
        "warning" if word == "warning" else "note" if word in ("note", "remark") else "error",
        start,
        label.end(),
        label.end() + _MAX_MESSAGE_LENGTH,
        file=text[start:name_end] if position else "",
        by_nvcc=bool(position and position["edg"] and (not label["code"] or "#" in label["code"])),
        is_exception=not position and start < label.start() and log.flat[label.start()] == "E",
    )


def origin_of(file: str) -> str | None:
    if not file:
        return None
    owners = table("facts")["origins"].items()
    return next((owner for owner, patterns in owners if first_match(patterns, file)), "project")

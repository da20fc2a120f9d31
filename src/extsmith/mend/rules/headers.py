"""Headers that were renamed or moved, from headers.toml."""

from __future__ import annotations

import re
from functools import cache

from extsmith.knowledge import api
from extsmith.knowledge.files import table
from extsmith.mend.cxx.project import CxxProject
from extsmith.mend.draft import TOO_NEW, Span, Why
from extsmith.mend.rows import expanded
from extsmith.mend.target import MendTarget, Row


@cache
def _moved_rows() -> list[Row]:
    return list(expanded(table("mends/headers")["moved"], "old new library gone"))


@cache
def _moved(header: str) -> tuple[Row, list[str]] | None:
    """The header's row in the table, and the headers that may have replaced it."""
    for row in _moved_rows():
        if match := re.fullmatch(row["old"], header):
            return row, [match.expand(new) for new in row["new"]]
    return None


def successor(target: MendTarget, header: str) -> str | None:
    """None if the release still has the header, or nothing is known to have replaced it."""
    if not (moved := _moved(header)):
        return None
    row, candidates = moved
    present = target.has_header(header)
    if present is False or (present is None and "gone" in row and target.reaches("torch", row["gone"])):
        return next((new for new in candidates if api.std_header(new) or target.has_header(new)), None)
    return None


def move_headers(project: CxxProject) -> None:
    for file in project.files:
        for include in file.includes:
            old = include.subject
            if not (moved := _moved(old)) or not (new := successor(project.target, old)):
                continue
            if (
                project.is_external(file, include)
                and file.passes_at(include.start)
                and project.lacks_header(file, old)
            ):
                why = Why(
                    "headers", old, f"<{old}> is now <{new}>", TOO_NEW[moved[0].get("library", "torch")]
                )
                file.document.replace(Span(*include.span), f"<{new}>", why)

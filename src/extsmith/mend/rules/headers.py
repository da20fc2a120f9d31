"""Headers that were renamed or moved, from headers.toml."""

from __future__ import annotations

import re

from extsmith.knowledge import api
from extsmith.knowledge.files import table
from extsmith.mend.cxx.tree import CxxProject
from extsmith.mend.draft import Why
from extsmith.mend.target import MendTarget


def successor(target: MendTarget, header: str) -> str | None:
    """None where the release still has the header, or nothing is known to have taken its place."""
    for row in table("mends/headers")["moved"]:
        if found := re.fullmatch(row["old"], header):
            present = target.has_header(header)
            if present is False or (
                present is None and "gone" in row and target.reaches("torch", row["gone"])
            ):
                candidates = map(found.expand, row["new"])
                return next(
                    (new for new in candidates if api.std_header(new) or target.has_header(new)), None
                )
    return None


def move_headers(tree: CxxProject) -> None:
    for unit in tree.units:
        for include, own in tree.included_by(unit):
            if (
                not own
                and unit.passes_at(include.span.start)
                and tree.lacks_header(unit, include.path)
                and (new := successor(tree.target, include.path))
            ):
                why = Why("headers", include.path, f"<{include.path}> is now <{new}>")
                unit.document.replace(include.span, f"<{new}>", why)

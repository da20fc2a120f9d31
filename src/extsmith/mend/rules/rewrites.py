"""Renames and reshaped calls, from rewrites.toml."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

from extsmith.knowledge.files import table
from extsmith.mend.cxx.file import CxxFile
from extsmith.mend.cxx.include_adder import IncludeAdder
from extsmith.mend.cxx.patterns import Match, Pattern
from extsmith.mend.cxx.project import CxxProject
from extsmith.mend.cxx.stream import Stream
from extsmith.mend.draft import TOO_NEW, Why
from extsmith.mend.rows import expanded
from extsmith.mend.rules.missing_includes import are_well_known
from extsmith.mend.target import Row

_KEYS = "old new name library gone shown_by deprecated include unless_defined common unless_mentioned as_value why"
_TORCH_HEADER = re.compile(r"(torch|ATen|c10|THC?)/")


@dataclass(frozen=True)
class Rewrite:
    pattern: Pattern
    row: Row
    why: Why


@cache
def rewrites() -> dict[str, list[Rewrite]]:
    """By the first plain name of their patterns."""
    found = defaultdict(list)
    for rule, rows in table("mends/rewrites").items():
        for row in expanded(rows, _KEYS):
            old, new = (re.sub(r"\$scope::|\$|^::", "", row[key]) for key in ("old", "new"))
            summary, library = row.get("why", f"{old} is now {new}"), row.get("library", "torch")
            why = Why(rule, row.get("name", row["old"]), summary, TOO_NEW[library])
            pattern = Pattern(row["old"])
            found[pattern.anchor].append(Rewrite(pattern, row, why))
    return dict(found)


def may_be_foreign(project: CxxProject, file: CxxFile, stream: Stream, at: int) -> bool:
    """Whether another library has the name too, and the compiler has not rejected this use of it."""
    return project.is_foreign(file, stream[at]) and not project.is_rejected_at(file, stream, at)


def means_the_library(
    project: CxxProject, file: CxxFile, stream: Stream, at: int, scope: list[str], written: bool
) -> bool:
    """Whether a name means the library's. A qualified name does, unless someone adds it to that namespace."""
    name = stream[at]
    if (scope[0] if scope else name.partition("_")[0]) in project.vendored_in_use:
        return False
    is_open = not (scope and written) or project.is_foreign(file, f"namespace {stream[at - 2]}")
    if is_open and may_be_foreign(project, file, stream, at):
        return False
    if not (scope and written):
        return not project.defines(file, name)
    opened = re.compile(rf"\bnamespace\s+(\w+::)*{scope[-1]}\s*{{")
    return not any(other.declares(name) and opened.search(other.text) for other in project.visible(file))


def _applies(
    project: CxxProject, file: CxxFile, rewrite: Rewrite, stream: Stream, at: int, match: Match
) -> bool:
    row, pattern = rewrite.row, rewrite.pattern
    if "unless_defined" in row and any(
        other.declares(row["unless_defined"]) for other in project.visible(file)
    ):
        return False
    if row.get("common"):
        headers = project.outside_headers(project.visible(file))
        if not project.is_observed and not are_well_known(headers):
            return False
        if not any(map(_TORCH_HEADER.match, headers)):
            return False
    if any(
        word in other.words for word in row.get("unless_mentioned", ()) for other in project.visible(file)
    ):
        return False
    if row.get("as_value"):
        before = [token.text for token in stream.tokens if token.start < match.span.start][-1:]
        return before in (["="], ["("], [","], ["return"])
    if stream.macro and stream.macro in re.findall(r"\w+", row["new"])[:1]:
        return False  # a fallback for older releases, which would then expand to itself
    if pattern.lead:
        return not may_be_foreign(project, file, stream, at + (stream[at] == "template"))
    return means_the_library(project, file, stream, at, pattern.scope, bool(match.scope))


def matches(project: CxxProject) -> Iterator[tuple[CxxFile, Rewrite, Match]]:
    @cache
    def lost(anchor: str) -> list[Rewrite]:
        return [
            rewrite
            for rewrite in rewrites()[anchor]
            if project.target.has_lost(rewrite.row, rewrite.why.name)
        ]

    for file in project.files:
        wanted = {
            anchor: [rewrite for rewrite in lost(anchor) if project.may_match(file, rewrite.pattern)]
            for anchor in file.words & rewrites().keys()
        }
        used = cache(partial(project.namespaces_used, file))
        for stream, at in file.uses(frozenset(filter(wanted.get, wanted))):
            for rewrite in wanted[stream[at]]:
                match = rewrite.pattern.match(stream, at, used)
                if match and _applies(project, file, rewrite, stream, at, match):
                    yield file, rewrite, match
                    break


def rewrite_tokens(project: CxxProject, adder: IncludeAdder) -> None:
    for file, rewrite, match in matches(project):
        file.document.replace(match.span, match.fill(rewrite.row["new"]), rewrite.why)
        if "include" in rewrite.row:
            adder.add(file, f"<{rewrite.row['include']}>", match.span.start, None)

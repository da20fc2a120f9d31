"""Renames and reshaped calls, from rewrites.toml."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

from extsmith.knowledge.files import table
from extsmith.mend.cxx.including import Includer
from extsmith.mend.cxx.lexer import Stream
from extsmith.mend.cxx.patterns import Match, Pattern
from extsmith.mend.cxx.tree import CxxProject
from extsmith.mend.cxx.unit import CxxFile
from extsmith.mend.draft import Why
from extsmith.mend.rows import expanded
from extsmith.mend.rules.missing_includes import are_well_known
from extsmith.mend.target import Row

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
        for row in expanded(rows):
            old, new = (re.sub(r"\$scope::|\$|^::", "", row[key]) for key in ("old", "new"))
            why = Why(rule, row.get("name", row["old"]), row.get("why", f"{old} is now {new}"))
            pattern = Pattern(row["old"])
            found[pattern.anchor].append(Rewrite(pattern, row, why))
    return dict(found)


def may_be_foreign(tree: CxxProject, unit: CxxFile, stream: Stream, at: int) -> bool:
    """Whether another library has the name too, and the compiler has not rejected this use of it."""
    return tree.is_foreign(unit, stream[at]) and not tree.is_rejected_at(unit, stream, at)


def means_the_library(
    tree: CxxProject, unit: CxxFile, stream: Stream, at: int, scope: list[str], written: bool
) -> bool:
    """Whether a name is nobody else's. A qualified one is only if they add to that namespace."""
    name = stream[at]
    if (scope[0] if scope else name.partition("_")[0]) in tree.vendored_in_use:
        return False
    is_open = not (scope and written) or tree.is_foreign(unit, f"namespace {stream[at - 2]}")
    if is_open and may_be_foreign(tree, unit, stream, at):
        return False
    if not (scope and written):
        return not tree.defines(unit, name)
    opened = re.compile(rf"\bnamespace\s+(\w+::)*{scope[-1]}\s*{{")
    return not any(other.declares(name) and opened.search(other.text) for other in tree.visible(unit))


def _applies(
    tree: CxxProject, unit: CxxFile, rewrite: Rewrite, stream: Stream, at: int, match: Match
) -> bool:
    row, pattern = rewrite.row, rewrite.pattern
    if "unless_defined" in row and any(one.declares(row["unless_defined"]) for one in tree.visible(unit)):
        return False
    if row.get("common"):
        headers = tree.outside_headers(tree.visible(unit))
        if not tree.is_observed and not are_well_known(headers):
            return False
        if not any(map(_TORCH_HEADER.match, headers)):
            return False
    if any(word in one.words for word in row.get("unless_mentioned", ()) for one in tree.visible(unit)):
        return False
    if row.get("as_value"):
        before = [token.text for token in stream.tokens if token.start < match.span.start][-1:]
        return before in (["="], ["("], [","], ["return"])
    if stream.macro and stream.macro in re.findall(r"\w+", row["new"])[:1]:
        return False  # a fallback for older releases, which would come to name itself
    if pattern.lead:
        return not may_be_foreign(tree, unit, stream, at + (stream[at] == "template"))
    return means_the_library(tree, unit, stream, at, pattern.scope, bool(match.scope))


def matches(tree: CxxProject) -> Iterator[tuple[CxxFile, Rewrite, Match]]:
    @cache
    def lost(anchor: str) -> list[Rewrite]:
        return [one for one in rewrites()[anchor] if tree.target.has_lost(one.row, one.why.name)]

    for unit in tree.units:
        wanted = {
            anchor: [one for one in lost(anchor) if tree.may_match(unit, one.pattern)]
            for anchor in unit.words & rewrites().keys()
        }
        used = cache(partial(tree.namespaces_used, unit))
        for stream, at in unit.uses(frozenset(filter(wanted.get, wanted))):
            for rewrite in wanted[stream[at]]:
                match = rewrite.pattern.match(stream, at, used)
                if match and _applies(tree, unit, rewrite, stream, at, match):
                    yield unit, rewrite, match
                    break


def rewrite_tokens(tree: CxxProject, includer: Includer) -> None:
    for unit, rewrite, match in matches(tree):
        unit.document.replace(match.span, match.fill(rewrite.row["new"]), rewrite.why)
        if "include" in rewrite.row:
            includer.add(unit, f"<{rewrite.row['include']}>", match.span.start, None)

"""In which releases of a library a header or a C++ name exists.

An index stores sets of releases as bit masks, in rows of "scope=mask" pairs:

    NAME        each scope that declares the name
    <PATH       a header
    :SCOPE      the scopes whose members it shows: bases, an alias's target, using-directives
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from extsmith.knowledge.buckets import look_up
from extsmith.knowledge.files import DATA
from extsmith.model.version import Version, version

HEADER, LINKS, RELEASES = "<", ":", "!releases"
COMPONENT, DECLARED_IN = "@", "^"  # rows of plain text: what ships a header, which header has a name
MACROS = "#"  # the scope of macros
UNKNOWN = "?"  # a base or alias target outside the library, which may have any member
WITHOUT_CUDA = 1  # the bit for "a CPU build has it too"


def bit_of(position: int) -> int:
    return 2 << position


@dataclass(frozen=True)
class Lifetime:
    added: Version | None  # None if the oldest indexed release already has it
    removed: Version | None  # the first release after its last presence; None if the newest has it
    cuda_only: bool = False
    # Each release at which presence is known, oldest first.
    history: tuple[tuple[Version, bool], ...] = field(default=(), repr=False, compare=False)

    def present_in(self, version: Version) -> bool | None:
        """None outside the known range, and where the releases that `version` may mean disagree."""
        wanted = version[:2]
        known = [present for release, present in self.history if release[: len(wanted)] == wanted]
        if not known:
            before = [present for release, present in self.history if release < wanted]
            if not 0 < len(before) < len(self.history):
                return None
            known = [before[-1], self.history[len(before)][1]]
        return known[0] if len(set(known)) == 1 else None


class ApiIndex:
    def __init__(self, name: str) -> None:
        self._path = DATA / f"{name}.index"

    def row(self, key: str) -> str | None:
        return look_up(self._path, key)

    @cached_property
    def releases(self) -> tuple[Version, ...]:
        return tuple(map(version, (self.row(RELEASES) or "").split()))

    def header(self, include: str) -> Lifetime | None:
        return self.lifetime(self.masks(HEADER + include).get("", 0))

    def name(self, name: str) -> Lifetime | None:
        """A name's first part matches in any scope, unless "::" comes before it."""
        name = _without_arguments(name)
        first, *rest = parts = name.removeprefix("::").split("::")
        if not all(part.isidentifier() for part in parts):
            return None
        scopes = self.masks(first)
        if name.startswith("::"):
            found = self._members({"": -1}, first)
            if not rest:
                found[MACROS] = scopes.get(MACROS, 0)
        else:
            found = {_qualified(scope, first): mask for scope, mask in scopes.items()}
        for part in rest:
            found = self._members(found, part)
        possible = found.pop(UNKNOWN, 0)
        declared = 0
        # In this order the latest declaration says whether it needs CUDA.
        for mask in sorted(found.values(), key=lambda mask: (mask.bit_length(), mask & WITHOUT_CUDA)):
            declared = declared & ~WITHOUT_CUDA | mask
        return self.lifetime(declared | possible & ~WITHOUT_CUDA) if declared > WITHOUT_CUDA else None

    def masks(self, key: str) -> Mapping[str, int]:
        return _masks(self._path, key)

    def _members(self, scopes: dict[str, int], name: str) -> dict[str, int]:
        """What `name` means in `scopes`, and in which releases."""
        visible = dict(scopes)
        pending = list(scopes)
        while pending:
            scope = pending.pop()
            for other, mask in self.masks(LINKS + scope).items():
                widened = visible.get(other, 0) | (mask & visible[scope])
                if widened != visible.get(other, 0):
                    visible[other] = widened
                    pending.append(other)
        declaring = self.masks(name)
        found = {
            _qualified(scope, name): mask & declaring[scope]
            for scope, mask in visible.items()
            if mask & declaring.get(scope, 0) > WITHOUT_CUDA
        }
        if UNKNOWN in visible:
            found[UNKNOWN] = visible[UNKNOWN]
        return found

    def lifetime(self, mask: int) -> Lifetime | None:
        history = tuple((release, bool(mask & bit_of(at))) for at, release in enumerate(self.releases))
        present = [at for at, (_, has_it) in enumerate(history) if has_it]
        if not present:
            return None
        added = self.releases[present[0]] if present[0] else None
        removed = self.releases[present[-1] + 1] if present[-1] + 1 < len(history) else None
        return Lifetime(added, removed, not mask & WITHOUT_CUDA, history)


@lru_cache(maxsize=4096)
def _masks(path: Path, key: str) -> Mapping[str, int]:
    pairs = (pair.split("=") for pair in (look_up(path, key) or "").split())
    return {scope: int(mask, 16) for scope, mask in pairs}


def _qualified(scope: str, name: str) -> str:
    return f"{scope}::{name}" if scope else name


def _without_arguments(name: str) -> str:
    """Turns a demangled name such as "ArrayRef<long>::size() const" into "ArrayRef::size"."""
    kept = []
    depth = 0
    for part in re.split(r"([<>(\[])", name):
        if depth == 0 and part in ("(", "["):
            break
        depth += (part == "<") - (part == ">")
        if depth == 0 and part != ">":
            kept.append(part)
    return "".join(kept).strip()

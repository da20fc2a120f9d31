"""Extends a lifetime back to the CUDA releases that are too old to index."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Literal

from extsmith.knowledge.files import table
from extsmith.knowledge.lifetimes import Lifetime
from extsmith.knowledge.versions import cuda_releases
from extsmith.model.version import Version, version


def with_history(
    indexed: Lifetime | None, kind: Literal["names", "headers"], text: str, releases: tuple[Version, ...]
) -> Lifetime | None:
    """`indexed` is what the index of `releases` says of `text`."""
    if indexed and indexed.added:
        return indexed
    key = "added" if indexed else "removed"
    for change in table("cuda_history")["change"]:
        if key in change and any(re.fullmatch(pattern, text) for pattern in change.get(kind, ())):
            when = version(change[key])
            older = [release.version for release in cuda_releases() if release.version < releases[0]]
            if indexed:
                before = tuple((release, release >= when) for release in older)
                return replace(indexed, added=when, history=before + indexed.history)
            return Lifetime(
                None, when, history=tuple((release, release < when) for release in (*older, *releases))
            )
    return indexed

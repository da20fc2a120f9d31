"""Mends (automatic patches for old source), and old code that has no safe rewrite."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from extsmith.model.cause import Fix
from extsmith.model.environment import Environment
from extsmith.model.version import Version


@dataclass(frozen=True, order=True)
class Mend:
    file: str  # below the top of the tree
    line: int  # in the original
    rule: str
    name: str  # the old header or name
    summary: str
    code: str | None = None  # of the cause; None for a mend that was read from a wheel or a lock
    removed_names: frozenset[str] = field(
        default=frozenset(), compare=False
    )  # identifiers that the edit removes


@dataclass(frozen=True, kw_only=True)
class Unmended:
    file: str
    line: int
    name: str
    code: str  # of the cause
    summary: str
    blocking: bool  # the file cannot compile, if the build uses it
    advice: str | None = None  # how to port it by hand
    at_most: tuple[tuple[str, Version], ...] = ()  # "torch", "cuda", "python", "numpy", "cmake"
    requirement: str | None = None  # a build requirement that solves it


@dataclass(frozen=True, kw_only=True)
class Port:
    environment: Environment
    cuda: Version | None
    base: Path  # the folder that the patch's paths start from
    patch: bytes
    files: int
    changes: tuple[Mend, ...]
    unneeded: frozenset[Mend]  # the changes to code that this build does not use
    remaining: tuple[Unmended, ...]
    fitting: Fix | None  # creates an environment in which the remaining code works
    written: bool

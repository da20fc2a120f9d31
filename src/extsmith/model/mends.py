"""Changes to old source, and what has no safe rewrite."""

from __future__ import annotations

from dataclasses import dataclass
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


@dataclass(frozen=True, kw_only=True)
class Unmended:
    file: str
    line: int
    name: str
    code: str  # of the cause
    summary: str
    blocking: bool  # the file cannot compile, whether or not the build uses it
    advice: str | None = None  # how to port it by hand
    at_most: tuple[tuple[str, Version], ...] = ()  # "torch", "cuda", "python", "numpy", "cmake"
    requirement: str | None = None  # a build requirement that cures it


@dataclass(frozen=True, kw_only=True)
class Port:
    environment: Environment
    cuda: Version | None
    base: Path  # the folder that the patch's paths start from
    patch: bytes
    files: int
    changes: tuple[Mend, ...]
    remaining: tuple[Unmended, ...]
    fitting: Fix | None  # makes an environment in which what remains is no problem
    written: bool

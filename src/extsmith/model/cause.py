"""Why something fails, with evidence and fixes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from extsmith.model.version import Version

Confidence = Literal["high", "medium", "low"]
# Lets a command drop or replace a general fix when it has a more specific one.
FixKind = Literal["older-environment", "other-revision", "edit-source", "mend"]


@dataclass(frozen=True)
class Evidence:
    text: str
    line: int | None = None
    file: str | None = None  # of the source; without it, the line is the log's


@dataclass(frozen=True)
class Fix:
    summary: str
    commands: tuple[str, ...] = ()
    kind: FixKind | None = None


@dataclass(frozen=True, kw_only=True)
class Remedy:
    """The part of a fix that `install` can apply automatically before it retries."""

    at_least: tuple[tuple[str, Version], ...] = ()  # tools as in Needs: "gcc", "cuda", "cmake"
    at_most: tuple[tuple[str, Version], ...] = ()
    standard: int | None = None
    build_tools: frozenset[str] = frozenset()
    build_requirements: tuple[str, ...] = ()  # for the temporary build environment: "numpy", "setuptools<81"
    variables: tuple[tuple[str, str], ...] = ()
    libraries: tuple[str, ...] = ()  # names of rows in libraries.toml that conda-forge has
    files: tuple[str, ...] = ()  # missing from the source tree, as named in the source or the log
    fewer_jobs: bool = False


@dataclass(frozen=True)
class Cause:
    code: str
    summary: str
    confidence: Confidence = "high"
    evidence: tuple[Evidence, ...] = ()
    fixes: tuple[Fix, ...] = ()
    remedy: Remedy | None = None

"""What was parsed from a log, before diagnosis."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from extsmith.model.arch import Arch
from extsmith.model.cause import Evidence
from extsmith.model.environment import Environment

BuildStatus = Literal["succeeded", "failed", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Symptom:
    """One place where a log matches a signature."""

    signature: int  # its row in `knowledge.signatures.signatures()`
    evidence: Evidence
    span: tuple[int, int] = (0, 0)  # for order and overlap: from the start of its diagnostic
    values: Mapping[str, str] = field(default_factory=dict)  # what the pattern captured
    file: str = ""  # the source or header that the compiler was reading, in lower case
    origin: str | None = None  # whose file that is: "torch", "cuda", "std", "project", ...
    by_nvcc: bool = False  # reported by nvcc's own front end
    before: str = ""  # the text around it, folded as patterns see it
    after: str = ""
    doubtful: bool = False  # in prose, in a handled exception, or perhaps part of a warning


@dataclass(frozen=True, kw_only=True)
class BuildFacts:
    """How the build was run."""

    standard: int | None = None  # the -std of the command that failed
    archs: tuple[Arch, ...] = ()
    include_dirs: tuple[str, ...] = ()
    cxx11_abi: bool | None = None
    spec: str | None = None  # what pip was asked to install
    traits: frozenset[str] = frozenset()  # the names under [traits] in facts.toml
    interpreter: str | None = None  # the Python that ran, as a path on the log's system
    values: Mapping[str, str] = field(default_factory=dict)  # what `values` in facts.toml captured


@dataclass(frozen=True, kw_only=True)
class ParsedLog:
    symptoms: tuple[Symptom, ...] = ()
    survived: tuple[Symptom, ...] = ()  # followed by a success, so harmless unless the command failed
    environment: Environment = field(default_factory=Environment)
    build: BuildFacts = BuildFacts()
    outcome: BuildStatus = "unknown"
    first_error: Evidence | None = None
    only_wrappers: bool = False  # every error merely reports that a step failed
    last_message: Evidence | None = None  # what a build script printed just before its output ends
    harmless: tuple[str, ...] = ()  # what only looks like an error, and why
    text: str = field(default="", repr=False)  # the cleaned log, as one line

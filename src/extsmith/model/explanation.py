"""The result of `explain` for one log."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from extsmith.model.cause import Cause
from extsmith.model.environment import Environment
from extsmith.model.errors import ExtsmithError
from extsmith.model.parsed_log import BuildFacts


@dataclass(frozen=True)
class Explanation:
    causes: tuple[Cause, ...]  # root cause first; empty when the build succeeded
    environment: Environment = field(default_factory=Environment)
    build: BuildFacts = field(default_factory=BuildFacts)
    ruled_out: tuple[str, ...] = ()  # what only looks like the cause, and why
    notes: tuple[str, ...] = ()  # limits of the answer, such as a release newer than the tables
    here: Environment | None = None  # this machine, when the log may come from another


class ExplainedError(ExtsmithError):
    """A command failed, and its log has been explained."""

    def __init__(self, explanation: Explanation, *, log: Path | None = None) -> None:
        super().__init__(*explanation.causes, log=log)
        self.explanation = explanation

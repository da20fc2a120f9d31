"""The whole answer about one source."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from extsmith.model.cause import Cause
from extsmith.model.environment import Environment
from extsmith.model.fit import RevisionSearch
from extsmith.model.needs import Needs
from extsmith.model.version import Version

# A handled one stops a plain build, and `install` deals with it.
Severity = Literal["blocking", "handled", "warning"]
Span = tuple[Version, Version]  # both ends included


@dataclass(frozen=True)
class Problem:
    subject: str  # the header, name or file, by which it is told from others
    severity: Severity
    cause: Cause


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    spec: str
    environment: Environment
    cuda: Version | None = None  # the toolkit that the source was read for
    name: str | None = None
    problems: tuple[Problem, ...] = ()
    needs: Needs = field(default_factory=Needs)
    torch_range: tuple[Span, ...] | None = None  # of the source as it is
    search: RevisionSearch | None = None
    extensions: tuple[str, ...] = ()
    files: int = 0
    notes: tuple[str, ...] = ()

    def causes(self, severity: Severity) -> tuple[Cause, ...]:
        return tuple(problem.cause for problem in self.problems if problem.severity == severity)

"""The result of checking one source."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from extsmith.model.cause import Cause
from extsmith.model.environment import Environment
from extsmith.model.fit import RevisionSearch
from extsmith.model.mends import Mend
from extsmith.model.needs import Needs
from extsmith.model.version import Version

# A handled problem stops a plain build, but `install` fixes it.
Severity = Literal["blocking", "handled", "warning"]
SEVERITIES: tuple[Severity, ...] = ("blocking", "handled", "warning")  # the worst first
VersionRange = tuple[Version, Version]  # both ends included


@dataclass(frozen=True)
class Problem:
    subject: str  # the header, name or file, that identifies it
    severity: Severity
    cause: Cause
    mends: tuple[Mend, ...] = ()  # the edits that fix it


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    spec: str
    environment: Environment
    cuda: Version | None = None  # the toolkit that the source was read for
    name: str | None = None
    problems: tuple[Problem, ...] = ()
    needs: Needs = field(default_factory=Needs)
    torch_range: tuple[VersionRange, ...] | None = None  # for the unchanged source
    search: RevisionSearch | None = None
    extensions: tuple[str, ...] = ()
    files: int = 0
    notes: tuple[str, ...] = ()

    def causes(self, severity: Severity) -> tuple[Cause, ...]:
        return tuple(problem.cause for problem in self.problems if problem.severity == severity)

"""The input of every rule about a source, and how a finding becomes a Problem."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from extsmith.diagnose.finding import DiagnosisContext, Finding
from extsmith.diagnose.fixes import fixes_for, remedy_for
from extsmith.model.cause import Cause, Evidence, Fix
from extsmith.model.check_result import Problem, Severity
from extsmith.model.source_scan import BuildConfig, SourceLocation, SourceScan


@dataclass(frozen=True)
class CheckContext:
    source_scan: SourceScan
    config: BuildConfig
    case: DiagnosisContext
    with_dependencies: bool = True

    def problem(
        self,
        subject: str,
        finding: Finding,
        places: Sequence[SourceLocation],
        *,
        sure: bool,
        handling: str | None = None,
        fixes: Sequence[Fix] = (),
    ) -> Problem:
        """`handling` says what `install` does about it."""
        is_handled = bool(handling) and self.config.system == "linux"
        severity: Severity = "warning" if not sure else "handled" if is_handled else "blocking"
        ours = (Fix(f"`extsmith install` {handling}"),) if is_handled else ()
        cause = Cause(
            finding.code,
            finding.summary,
            "high" if sure else "low" if finding.confidence == "low" else "medium",
            tuple(Evidence(place.text, place.line, place.file) for place in places),
            (*ours, *(fixes or fixes_for(finding, None, self.case))),
            remedy_for(finding),
        )
        return Problem(subject, severity, cause)

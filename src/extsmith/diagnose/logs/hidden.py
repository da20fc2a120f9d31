"""The cause for a package that only says that its library did not load."""

from __future__ import annotations

import re

from extsmith.diagnose.finding import DiagnosisContext, Finding
from extsmith.diagnose.fixes import fixes_for
from extsmith.diagnose.packages import hidden_error
from extsmith.model.cause import Cause, Evidence


def hidden_causes(context: DiagnosisContext) -> tuple[Cause, ...]:
    hidden = hidden_error(context.text) if context.text else None
    message = re.search(hidden[1].message, context.text) if hidden else None
    if not hidden or not message:
        return ()
    summary = f"{hidden[0].name} cannot load its compiled library, and hides the reason"
    finding = Finding("extension-not-built", summary, "medium")
    fixes = fixes_for(finding, None, context, [message[0]])
    return (Cause(finding.code, summary, finding.confidence, (Evidence(message[0]),), fixes),)

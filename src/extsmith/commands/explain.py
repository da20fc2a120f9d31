"""`explain --here`: adds this machine's facts, and brings out an import error that a package hides."""

from __future__ import annotations

from dataclasses import replace

from extsmith.diagnose.logs import diagnose
from extsmith.diagnose.logs.context import could_be_from
from extsmith.diagnose.packages import hidden_error
from extsmith.logs.reader import read_text
from extsmith.model.explanation import Explanation
from extsmith.model.parsed_log import ParsedLog
from extsmith.probe.target_machine import this_machine
from extsmith.system.processes import ask
from extsmith.system.settings import load_settings

_IMPORT_SECONDS = 120
_MAY_HIDE_AN_ERROR = ("extension-not-built", "torch-abi-mismatch", "inconclusive")


def explain_here(reading: ParsedLog, python: str | None) -> Explanation:
    """Only code from the catalogue is run, never text from the log."""
    here = this_machine(load_settings({"python": python}))
    explanation = diagnose(reading, here)
    is_vague = any(cause.code in _MAY_HIDE_AN_ERROR for cause in explanation.causes[:1])
    hidden = hidden_error(reading.text) if is_vague and could_be_from(reading.environment, here) else None
    if not hidden or not here.python.executable:
        return explanation
    code = hidden[1].reveal
    answer = ask([str(here.python.executable), "-c", code], timeout=_IMPORT_SECONDS)
    if answer.status:
        revealed = diagnose(read_text(answer.errors), here)
        if revealed.causes and revealed.causes[0].code != "inconclusive":
            return replace(revealed, notes=(f"the lines are from running `{code}` here", *revealed.notes))
    result = "works" if answer.ok else f"fails with: {answer.complaint}"
    return replace(explanation, notes=(f"here, `{code}` {result}", *explanation.notes))

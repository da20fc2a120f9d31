"""A project names the torch releases that it accepts, and the one that it found."""

from __future__ import annotations

from extsmith.diagnose.finding import DiagnosisContext, Finding
from extsmith.model.parsed_log import Symptom
from extsmith.model.version import below, dotted, find_version


def torch_out_of_range(symptom: Symptom, context: DiagnosisContext) -> Finding | None:
    oldest, newest, found = (
        find_version(symptom.values.get(name, "")) for name in ("oldest", "newest", "found")
    )
    found = found or context.torch
    if not (oldest and newest and found):
        return None
    if below(found, oldest):
        summary = f"the project needs torch {dotted(oldest)} or later; this is {dotted(found)}"
        return Finding("torch-too-old", summary, at_least={"torch": oldest})
    summary = f"the project does not accept torch {dotted(found)}: its limit is {dotted(newest)}"
    inclusive = "inclusive" in symptom.values
    return Finding("torch-too-new", summary, at_most={"torch": newest[:2]} if inclusive else {})

"""Whether a missing header or name is older or newer than the release in use."""

from __future__ import annotations

from typing import Literal

from extsmith.diagnose.finding import DiagnosisContext, Finding
from extsmith.knowledge import versions
from extsmith.knowledge.api import Lifetime
from extsmith.model.cause import Confidence
from extsmith.model.version import Version, below, dotted


def version_mismatch(
    library: Literal["torch", "cuda"], what: str, lifetime: Lifetime, context: DiagnosisContext
) -> Finding | None:
    """None if the release in use has it, or if all releases that may be in use have it."""
    used = context.torch if library == "torch" else context.cuda
    if (
        library == "torch"
        and used
        and lifetime.removed
        and lifetime.present_in(used)
        and not context.built_here
    ):
        used = None  # a pasted thread names many versions, and the error rules this one out
    lacking = [release for release in _candidates(library, used, context) if not lifetime.present_in(release)]
    added, removed = lifetime.added, lifetime.removed
    too_new = removed and any(not below(release, removed) for release in lacking)
    too_old = added and any(below(release, added) for release in lacking)
    label = "CUDA" if library == "cuda" else library
    this = f"; this is {label} {dotted(used)}" if used else ""
    sure: Confidence = "medium" if too_new and too_old else "high"
    if removed and too_new:
        last = max(release for release, present in lifetime.history if present)
        summary = f"{what} was removed in {label} {dotted(removed)}{this}"
        return Finding(f"{library}-too-new", summary, sure, at_most={library: last})
    if added and too_old:
        summary = f"{what} was added in {label} {dotted(added)}{this}"
        return Finding(f"{library}-too-old", summary, sure, at_least={library: added})
    return None


def _candidates(library: str, used: Version | None, context: DiagnosisContext) -> list[Version]:
    """If the log has no torch version, its Python version still limits the possible releases."""
    if used:
        return [used]
    python = context.environment.python.version
    published = versions.torch_wheels_for(python) if library == "torch" and python and len(python) > 1 else []
    return [wheels.version for wheels in published] or [(0,), (999,)]

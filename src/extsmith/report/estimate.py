"""The estimate of a build, as text and as JSON."""

from __future__ import annotations

from typing import Any

from extsmith.model.estimate import Estimate
from extsmith.report.progress import rough_duration

_BASES = {
    "measured": "from earlier builds on this machine",
    "note": "from the project's note",
    "model": "from reading the source",
}


def _gigabytes(size: int) -> str:
    return f"{max(size / 2**30, 0.1):.{0 if size >= 10 << 30 else 1}f} GB"


def describe_estimate(estimate: Estimate | None) -> str:
    if not estimate:
        return "the number of files is not known until its build scripts run, so there is no estimate"
    files = f"{len(estimate.files)} file{'s' * (len(estimate.files) != 1)}"
    if not estimate.files_known:
        files = f"perhaps {files} (the number is not known until its build scripts run)"
    return (
        f"{files}, about {rough_duration(estimate.seconds)} and {_gigabytes(estimate.memory)} of memory "
        f"with {estimate.jobs} at a time (estimated {_BASES[estimate.basis]})"
    )


def estimate_document(estimate: Estimate | None) -> dict[str, Any] | None:
    if not estimate:
        return None
    return {
        "files": len(estimate.files),
        "seconds": round(estimate.seconds),
        "cpu_seconds": round(estimate.cpu_seconds, 1),
        **{key: getattr(estimate, key) for key in ("files_known", "memory", "job_memory", "jobs", "basis")},
    }

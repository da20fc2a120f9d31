"""Renders an explanation as one screen of plain text: cause, evidence and fix."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from extsmith.model.cause import Cause, Evidence
from extsmith.model.environment import Environment
from extsmith.model.explanation import Explanation
from extsmith.model.parsed_log import BuildFacts
from extsmith.report.console import safe_to_show
from extsmith.report.documents import environment_document
from extsmith.report.layout import SYSTEM_NAMES, fix_lines, labelled, source_line
from extsmith.report.masking import mask_secrets

NO_CAUSE = "no failure: this log shows a build that succeeded"
_LONG_PATH = re.compile(
    r"(?<![\w:/\\.])(?:[A-Za-z]:)?(?:[/\\]+[^\s/\\:'\"]+){2,}((?:[/\\]+[^\s/\\:'\"]+){3})"
)
_LABELS = {
    "python": "Python ",
    "torch": "torch ",
    "torch_cuda": "torch built for CUDA ",
    "cuda": "nvcc ",
    "rocm": "ROCm ",
    "compiler": "",
    "cmake": "CMake ",
    "driver": "driver ",
}


def describe(environment: Environment, build: BuildFacts | None = None) -> str:
    facts = environment_document(environment)
    if environment.toolkits and environment.toolkits[0].origin == "conda" and facts["cuda"]:
        facts["cuda"] += " from a conda environment"
    parts = [SYSTEM_NAMES.get(facts["system"])]
    parts += [label + facts[key] for key, label in _LABELS.items() if facts[key]]
    parts += [f"GPU {gpu}" for gpu in dict.fromkeys(facts["gpus"])]
    if build:
        parts += [f"C++{build.standard:02}" if build.standard else None]
        parts += [" ".join(f"sm_{arch.code}" for arch in build.archs)]
    return ", ".join(filter(None, parts))


def context_rows(explanation: Explanation) -> list[tuple[str, str]]:
    """The labelled lines between the evidence and the fix."""
    rows = [
        ("this build", describe(explanation.environment, explanation.build)),
        ("this machine", describe(explanation.here) if explanation.here else ""),
        *(("not the cause", text) for text in explanation.ruled_out),
        *(("note", text) for text in explanation.notes),
    ]
    return [(label, text) for label, text in rows if text]


def headline(cause: Cause) -> str:
    doubt = {"high": "", "medium": " (likely)", "low": " (a guess)"}[cause.confidence]
    return cause.summary + ("" if cause.code == "inconclusive" else doubt)


def _evidence_line(evidence: Evidence) -> str:
    if evidence.file:
        return source_line(evidence)
    if not evidence.line:
        return f"  {evidence.text}"
    return f"  line {evidence.line}  " + _LONG_PATH.sub(r"...\1", mask_secrets(evidence.text))


def _paragraphs(
    cause: Cause, rows: Iterable[tuple[str, str]] = (), *, level: str = "error"
) -> list[list[str]]:
    return [
        [f"{level}[{cause.code}]: {headline(cause)}"],
        [_evidence_line(evidence) for evidence in cause.evidence],
        [line for label, text in rows for line in labelled(label, text)],
        fix_lines(cause.fixes),
    ]


def _joined(paragraphs: Iterable[list[str]]) -> str:
    return safe_to_show("\n\n".join("\n".join(lines) for lines in paragraphs if lines))


def render_causes(causes: Sequence[Cause], *, level: str = "error") -> str:
    return _joined(lines for cause in causes for lines in _paragraphs(cause, level=level))


def render(explanation: Explanation) -> str:
    """The root cause in full, and a line for each other."""
    rows = context_rows(explanation)
    if not explanation.causes:
        return _joined([[NO_CAUSE], [line for row in rows for line in labelled(*row)]])
    root, *others = explanation.causes
    also = [line for other in others for line in labelled("also", f"[{other.code}] {headline(other)}")]
    return _joined([*_paragraphs(root, rows), also])

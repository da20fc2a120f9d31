"""From the symptoms in a log to ranked causes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from extsmith.diagnose.finding import DiagnosisContext, Finding
from extsmith.diagnose.fixes import BLANK, fill, fixes_for, remedy_for
from extsmith.diagnose.logs.context import caveats, open_case
from extsmith.diagnose.logs.questions import QUESTIONS
from extsmith.knowledge.signatures import RANKS, Signature, signatures
from extsmith.model.cause import Cause, Evidence
from extsmith.model.environment import Environment
from extsmith.model.explanation import Explanation
from extsmith.model.reading import LogReading, Symptom
from extsmith.model.version import Version, find_version

_MAX_CAUSES, _MAX_EVIDENCE, _MAX_RULED_OUT = 3, 2, 3


class _RankedFinding(NamedTuple):
    symptom: Symptom
    row: Signature
    finding: Finding

    @property
    def rank(self) -> int:
        rank = self.finding.rank or self.row.rank
        return RANKS.index("error" if rank == "overriding" and self.symptom.doubtful else rank)

    def is_about(self, other: Symptom) -> bool:
        return self.symptom.span[0] < other.span[1] and other.span[0] < self.symptom.span[1]


def diagnose(
    reading: LogReading, here: Environment | None = None, *, built_here: bool = False, spec: str | None = None
) -> Explanation:
    """`here` is this machine. With `built_here` it is the one that ran the build, and the build failed."""
    case = open_case(reading, here, built_here, spec)
    verdicts = _ranked(reading.symptoms, case) or (_ranked(reading.survived, case) if built_here else [])
    if reading.outcome == "succeeded" and not built_here:
        verdicts = [verdict for verdict in verdicts if verdict.rank < RANKS.index("warning")]
    causes = _causes(verdicts, case)
    if not causes and (built_here or reading.outcome != "succeeded"):
        causes = (_inconclusive(reading, case),)
    ruled_out = [verdicts[0].finding.ruled_out] if verdicts else []
    return Explanation(
        causes,
        case.environment if built_here else reading.environment,
        reading.build,
        ruled_out=tuple(filter(None, [*ruled_out, *reading.harmless]))[:_MAX_RULED_OUT],
        notes=caveats(case, reading, here, causes),
        here=None if built_here else here,
    )


def _ranked(symptoms: Iterable[Symptom], case: DiagnosisContext) -> list[_RankedFinding]:
    """The first real error comes before its consequences. Of two rows for one message, the earlier counts."""
    verdicts: list[_RankedFinding] = []
    for symptom in symptoms:
        row = signatures()[symptom.signature]
        if any(earlier.is_about(symptom) and earlier.rank <= RANKS.index(row.rank) for earlier in verdicts):
            continue
        finding = QUESTIONS[row.ask](symptom, case) if row.ask else _as_written(symptom, row)
        if finding:
            doubted = symptom.doubtful and finding.confidence == "high"
            verdicts.append(
                _RankedFinding(symptom, row, replace(finding, confidence="medium") if doubted else finding)
            )
    return sorted(verdicts, key=lambda one: (one.rank, one.symptom.doubtful, one.symptom.span[0]))


def _as_written(symptom: Symptom, row: Signature) -> Finding:
    def bounds(templates: Mapping[str, str]) -> dict[str, Version]:
        found = {tool: find_version(fill(text, symptom.values) or "") for tool, text in templates.items()}
        return {tool: version for tool, version in found.items() if version}

    return Finding(
        row.code,
        BLANK.sub(lambda blank: symptom.values.get(blank[1], "?"), row.say),
        row.confidence,
        values=symptom.values,
        at_least=bounds(row.at_least),
        at_most=bounds(row.at_most),
        requires=row.requires,
        variables=row.variables,
    )


def _causes(verdicts: list[_RankedFinding], case: DiagnosisContext) -> tuple[Cause, ...]:
    """After the root cause, only what is sure by itself: the rest usually follows from the root."""
    causes: dict[str, Cause] = {}
    for verdict in verdicts:
        finding = verdict.finding
        independent = verdict.rank <= RANKS.index("error") and finding.confidence == "high"
        if finding.code in causes or (causes and not independent):
            continue
        alike = (one.symptom.evidence for one in verdicts if one.finding.code == finding.code)
        causes[finding.code] = Cause(
            finding.code,
            finding.summary,
            finding.confidence,
            _distinct(alike),
            fixes_for(finding, verdict.row, case),
            remedy_for(finding),
        )
    return tuple(causes.values())[:_MAX_CAUSES]


def _distinct(evidence: Iterable[Evidence]) -> tuple[Evidence, ...]:
    kept: list[Evidence] = []
    for one in evidence:
        if not any(one.line == other.line or one.text[-50:] == other.text[-50:] for other in kept):
            kept.append(one)
    return tuple(kept[:_MAX_EVIDENCE])


def _inconclusive(reading: LogReading, case: DiagnosisContext) -> Cause:
    error = reading.first_error
    if error and not reading.only_wrappers:
        finding = Finding(
            "inconclusive", "the first error is not one that extsmith knows", values={"unknown": "error"}
        )
    elif reading.outcome == "failed" or case.built_here:
        finding = Finding("inconclusive", "the log shows that something failed, but not the error itself")
    else:
        finding = Finding("inconclusive", "the text shows neither an error nor the end of a build")
    if not case.built_here:
        script = "script" if case.has("jit") and not case.has("packaged") else ""
        finding = replace(finding, values={**finding.values, "log": "build.log", "script": script})
    return Cause(
        finding.code, finding.summary, "low", (error,) if error else (), fixes_for(finding, None, case)
    )

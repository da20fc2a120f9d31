"""The result of `install` and `build`."""

from __future__ import annotations

from typing import Any

from extsmith.knowledge.secrets import checked_options, without_secrets
from extsmith.model.outcome import BatchEntry, BatchOutcome, Outcome, PackageResult
from extsmith.report.console import show_json, show_problem, show_result
from extsmith.report.documents import cause_document, common_keys, environment_document, toolchain_document
from extsmith.report.failure import show_failure
from extsmith.report.progress import duration


def _line(package: PackageResult, outcome: Outcome) -> str:
    if outcome.dry_run and package.prebuilt:
        return f"would take {package.name} from {package.prebuilt}"
    if outcome.dry_run:
        return f"would {'install' if package.spec.endswith('.whl') else 'build'} {package.name}" + (
            f" with {package.toolchain.with_downloads}" if package.toolchain else ""
        )
    count = len(package.libraries)
    facts = [
        f"{count} {'library loads' if count == 1 else 'libraries load'}" if count else "no compiled code"
    ]
    facts += [f"GPU code for {', '.join(package.gpu_code)}"] if package.gpu_code else []
    what = f"built {package.wheel}" if package.wheel else f"installed {package.name} {package.version}"
    if package.prebuilt:
        what = f"copied {package.wheel}" if package.wheel else f"{what} from a ready-made wheel"
    return f"{what} for {outcome.machine.torch}: {', '.join(facts)}"


def _package_document(package: PackageResult) -> dict[str, Any]:
    """The record of a wheel from an earlier release may hold secrets."""
    record = package.built_for
    if record and "options" in record:
        record = record | {"options": without_secrets(checked_options(record["options"]) or {})}
    return {**vars(package), "built_for": record, "toolchain": toolchain_document(package.toolchain)}


def _outcome_document(outcome: Outcome) -> dict[str, Any]:
    kept = ("left_to_pip", "notes", "warnings", "dry_run", "team", "indexes")
    return {
        "packages": [_package_document(each) for each in outcome.packages],
        **{key: getattr(outcome, key) for key in kept},
        "seconds": round(outcome.seconds, 2),
    }


def _lines(outcome: Outcome) -> list[str]:
    lines = [_line(package, outcome) for package in outcome.packages]
    if outcome.left_to_pip:
        lines.append(
            f"{'would leave' if outcome.dry_run else 'left'} to pip: {', '.join(outcome.left_to_pip)}"
        )
    return lines


def _show_lines(lines: list[str], result: Outcome | BatchOutcome) -> None:
    ending = "" if result.dry_run else f" ({duration(result.seconds)})"
    if result.indexes:
        each_torch = ", ".join(index.name for index in result.indexes[1:])
        lines = [
            *lines,
            f"wrote the index {result.indexes[0]}"
            + f", and beside it one for each torch: {each_torch}" * bool(each_torch),
        ]
    show_result("\n".join(lines or ["nothing to do"]) + ending)


def show_outcome(outcome: Outcome, *, as_json: bool) -> None:
    if as_json:
        show_json(common_keys(outcome.machine) | _outcome_document(outcome))
    else:
        _show_lines(_lines(outcome), outcome)


def _part_document(part: BatchEntry) -> dict[str, Any]:
    status = "done" if part.outcome else "failed" if part.error else "skipped"
    causes = [cause_document(cause) for cause in part.error.causes] if part.error else []
    document = {
        "title": part.title,
        "status": status,
        "reason": part.skipped,
        "log": part.error and part.error.log,
        "causes": causes,
    }
    if not part.outcome:
        return document | {"packages": []}
    return document | {
        "environment": environment_document(part.outcome.machine),
        **_outcome_document(part.outcome),
    }


def _series_document(series: BatchOutcome) -> dict[str, Any]:
    parts = list(map(_part_document, series.parts))
    machine = series.machine or next((part.outcome.machine for part in series.parts if part.outcome), None)
    joined = ("causes", "packages", "left_to_pip", "notes", "warnings")
    return {
        **common_keys(machine),
        **{key: [each for part in parts for each in part.get(key, ())] for key in joined},
        "builds": parts,
        "indexes": series.indexes,
        "dry_run": series.dry_run,
        "seconds": round(series.seconds, 2),
    }


def show_series(series: BatchOutcome, *, as_json: bool) -> int:
    """Returns the exit status."""
    errors = [part.error for part in series.parts if part.error]
    if as_json:
        show_json(_series_document(series))
    else:
        lines = []
        for part in series.parts:
            if part.error:
                show_problem(f"\n{part.title}:")
                show_failure(part.error, as_json=False)
            told = _lines(part.outcome) if part.outcome else [part.skipped or f"failed: {part.error}"]
            lines += [line if part.outcome and series.machine else f"{part.title}: {line}" for line in told]
        _show_lines(lines, series)
    return min((error.exit_status for error in errors), default=0)

"""The result of `install` and `build`."""

from __future__ import annotations

from typing import Any

from extsmith.knowledge.secrets import checked_options, without_secrets
from extsmith.model.outcome import BatchEntry, BatchOutcome, Outcome, PackageResult
from extsmith.report.console import show_json, show_problem, show_result
from extsmith.report.documents import cause_document, common_keys, environment_document, toolchain_document
from extsmith.report.estimate import describe_estimate, estimate_document
from extsmith.report.failure import show_failure
from extsmith.report.progress import duration


def _line(package: PackageResult, outcome: Outcome) -> str:
    if outcome.dry_run and package.prebuilt:
        return f"would take {package.name} from {package.prebuilt}"
    if outcome.dry_run:
        release = " ".join(filter(None, (package.name, package.version)))
        tools = package.toolchain
        return f"would {'install' if package.spec.endswith('.whl') else 'build'} {release}" + (
            f" with {tools.with_downloads}\n  {describe_estimate(package.estimate)}" if tools else ""
        )
    count = len(package.libraries)
    facts = [
        f"{count} {'library loads' if count == 1 else 'libraries load'}" if count else "no compiled code"
    ]
    facts += [f"GPU code for {', '.join(package.gpu_code)}"] if package.gpu_code else []
    if package.files_reused:
        facts.append(f"{package.files_reused} of {package.files_compiled} files reused")
    what = f"built {package.wheel}" if package.wheel else f"installed {package.name} {package.version}"
    if package.name == "UNKNOWN" and not package.wheel:  # what setuptools calls a project that states no name
        what = f"installed {package.spec} (it states no name, so pip lists it as UNKNOWN)"
    if package.prebuilt:
        what = f"copied {package.wheel}" if package.wheel else f"{what} from a ready-made wheel"
    return f"{what} for {outcome.machine.torch}: {', '.join(facts)}"


def package_document(package: PackageResult) -> dict[str, Any]:
    """Masks the options, because a wheel built by an earlier release may have secrets in its record."""
    record = package.built_for
    if record and "options" in record:
        record = record | {"options": without_secrets(checked_options(record["options"]) or {})}
    return vars(package) | {
        "built_for": record,
        "toolchain": toolchain_document(package.toolchain),
        "estimate": estimate_document(package.estimate),
    }


def _outcome_document(outcome: Outcome) -> dict[str, Any]:
    kept = ("left_to_pip", "notes", "warnings", "dry_run", "team", "indexes")
    return {
        "packages": [package_document(package) for package in outcome.packages],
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


def show_build_result(outcome: Outcome, *, as_json: bool) -> None:
    if as_json:
        show_json(common_keys(outcome.machine) | _outcome_document(outcome))
    else:
        _show_lines(_lines(outcome), outcome)


def _entry_document(entry: BatchEntry) -> dict[str, Any]:
    status = "done" if entry.outcome else "failed" if entry.error else "skipped"
    causes = [cause_document(cause) for cause in entry.error.causes] if entry.error else []
    document = {
        "title": entry.title,
        "status": status,
        "reason": entry.skipped,
        "log": entry.error and entry.error.log,
        "causes": causes,
    }
    if not entry.outcome:
        return document | {"packages": []}
    return document | {
        "environment": environment_document(entry.outcome.machine),
        **_outcome_document(entry.outcome),
    }


def _batch_document(batch: BatchOutcome) -> dict[str, Any]:
    parts = list(map(_entry_document, batch.parts))
    machine = batch.machine or next((entry.outcome.machine for entry in batch.parts if entry.outcome), None)
    joined = ("causes", "packages", "left_to_pip", "notes", "warnings")
    return {
        **common_keys(machine),
        **{key: [item for entry in parts for item in entry.get(key, ())] for key in joined},
        "builds": parts,
        "indexes": batch.indexes,
        "dry_run": batch.dry_run,
        "seconds": round(batch.seconds, 2),
    }


def show_batch(batch: BatchOutcome, *, as_json: bool) -> int:
    """Returns the exit status."""
    errors = [entry.error for entry in batch.parts if entry.error]
    if as_json:
        show_json(_batch_document(batch))
    else:
        lines = []
        for entry in batch.parts:
            if entry.error:
                show_problem(f"\n{entry.title}:")
                show_failure(entry.error, as_json=False)
            messages = _lines(entry.outcome) if entry.outcome else [entry.skipped or f"failed: {entry.error}"]
            lines += [
                line if entry.outcome and batch.machine else f"{entry.title}: {line}" for line in messages
            ]
        _show_lines(lines, batch)
    return min((error.exit_status for error in errors), default=0)

"""What `check` found, as text or JSON."""

from __future__ import annotations

from typing import Any

from extsmith.knowledge import versions
from extsmith.model.cause import Cause, Fix
from extsmith.model.fit import Revision, RevisionSearch
from extsmith.model.verdict import CheckResult, Problem
from extsmith.model.version import dotted
from extsmith.report.console import show_json, show_result
from extsmith.report.documents import cause_document, common_keys, environment_document, version_text
from extsmith.report.layout import SYSTEM_NAMES, WIDTH, counted, fix_lines, labelled, source_line

_LABELS = {"blocking": "error", "handled": "handled", "warning": "warning"}
_PLACES = {"blocking": 3, "handled": 1, "warning": 1}
_MAX_OF_A_KIND = 12


def _places(cause: Cause, most: int | None) -> list[str]:
    lines = [source_line(each)[: WIDTH * 2] for each in cause.evidence]
    left = len(lines[most:]) if most else 0
    return [*lines[:most], *([f"  and {counted(left, 'more place')}"] if left else [])]


def _problem(problem: Problem, told: set[Fix], in_full: bool) -> list[str]:
    """A fix that was already given is not repeated."""
    cause = problem.cause
    most = None if in_full else _PLACES[problem.severity] + (cause.code == "submodule-missing")
    lines = [f"{_LABELS[problem.severity]}[{cause.code}]: {cause.summary}", *_places(cause, most)]
    has_offer = any("--fit" in command for fix in cause.fixes[:1] for command in fix.commands)
    is_advised = any(" port " in command for fix in cause.fixes[:1] for command in fix.commands)
    shown = (
        cause.fixes
        if in_full or problem.severity == "blocking"
        else cause.fixes[: problem.severity == "handled" or has_offer or is_advised]
    )
    lines += fix_lines(fix for fix in shown if fix not in told)
    told.update(shown)
    return lines


def _range(verdict: CheckResult) -> str:
    newest = versions.newest_known_torch()
    parts = [
        f"{dotted(first)} or later"
        if last == newest
        else dotted(first)
        if first == last
        else f"{dotted(first)} to {dotted(last)}"
        for first, last in verdict.torch_range or ()
    ]
    if not parts:
        return "no release of torch from 1.0 on, as it is"
    has_doubts = any(cause.code in ("torch-too-new", "torch-too-old") for cause in verdict.causes("warning"))
    return f"torch {', '.join(parts)}, as it is" + ", but for the warnings" * has_doubts


def _target(verdict: CheckResult) -> str:
    machine = verdict.environment
    gpu = (
        f"CUDA {dotted(verdict.cuda)}"
        if verdict.cuda
        else "ROCm"
        if machine.torch and machine.torch.variant == "rocm"
        else "no CUDA"
    )
    python = f"Python {dotted(machine.python.version[:2])}" if machine.python.version else None
    return ", ".join(filter(None, (str(machine.torch), gpu, python, SYSTEM_NAMES.get(machine.system or ""))))


def _needs(verdict: CheckResult) -> str:
    needs, names = verdict.needs, {"cmake": "CMake", "cuda": "CUDA"}
    lowest = dict(sorted(needs.at_least))
    parts = [f"C++{needs.standard}"] if needs.standard else []
    return ", ".join(
        [*parts, *(f"{names.get(tool, tool)} {dotted(least)} or later" for tool, least in lowest.items())]
    )


def _summary(verdict: CheckResult) -> list[str]:
    blocking, handled, warnings = (len(verdict.causes(each)) for each in ("blocking", "handled", "warning"))
    if blocking:
        outcome = f"will not build: {counted(blocking, 'blocking problem')}"
    elif handled:
        outcome = f"needs `extsmith install`, which handles its {counted(handled, 'problem')}"
    else:
        outcome = "has no problem that reading can show" if not warnings else "has no certain problem"
    fit = verdict.search.fit if verdict.search else None
    places = [each for cause in fit.causes[:1] for each in cause.evidence[:1]] if fit else []
    where = "".join(f"{each.file}:{each.line}" for each in places)
    rows = [
        (
            "read ",
            counted(verdict.files, "file")
            + (f" of {counted(len(verdict.extensions), 'extension')}" if verdict.extensions else ""),
        ),
        ("for  ", _target(verdict)),
        ("needs", _needs(verdict)),
        ("fits ", _range(verdict) if verdict.torch_range is not None else ""),
        ("broke", f"{fit.broken_by}, at {where}" if fit and where else ""),
        *(("note ", note) for note in verdict.notes),
    ]
    heading = f"{verdict.name or verdict.spec} {outcome}" + (
        f", and {counted(warnings, 'warning')}" if warnings else ""
    )
    return [heading, *(line for label, text in rows if text for line in labelled(label, text))]


def render(verdict: CheckResult, *, in_full: bool = False) -> str:
    told: set[Fix] = set()
    paragraphs = []
    for severity in _LABELS:
        problems = [problem for problem in verdict.problems if problem.severity == severity]
        shown = problems if in_full or severity == "blocking" else problems[:_MAX_OF_A_KIND]
        paragraphs += [_problem(problem, told, in_full) for problem in shown]
        paragraphs += [[f"{len(problems) - len(shown)} more of that kind; -v shows them"]] * (
            len(shown) < len(problems)
        )
    return "\n\n".join("\n".join(lines) for lines in (*paragraphs, _summary(verdict)))


def _revision(revision: Revision | None) -> dict[str, Any] | None:
    if not revision:
        return None
    return {
        "kind": revision.kind,
        "revision": revision.name,
        "date": revision.date or None,
        "subject": revision.subject or None,
    }


def _search(search: RevisionSearch) -> dict[str, Any]:
    fit = search.fit
    return {
        "newest": _revision(fit.found if fit else None),
        "config_settings": [list(pair) for pair in fit.config_settings] if fit else [],
        "broken_by": _revision(fit.broken_by if fit else None),
        "causes": [cause_document(cause) for cause in fit.causes] if fit else [],
        "revisions_read": search.read,
        "limit": search.limit,
    }


def document(verdict: CheckResult) -> dict[str, Any]:
    def listed(*severities: str) -> list[dict[str, Any]]:
        chosen = (problem for problem in verdict.problems if problem.severity in severities)
        return [{**cause_document(each.cause), "blocking": each.severity == "blocking"} for each in chosen]

    spans = verdict.torch_range
    return {
        **common_keys(),
        "causes": listed("blocking", "handled"),
        "warnings": listed("warning"),
        "environment": environment_document(verdict.environment) | {"cuda": version_text(verdict.cuda)},
        "name": verdict.name,
        "extensions": list(verdict.extensions),
        "files_read": verdict.files,
        "needs": {
            "standard": verdict.needs.standard,
            "at_least": {tool: dotted(least) for tool, least in sorted(verdict.needs.at_least)},
        },
        "torch_range": None
        if spans is None
        else [{"from": dotted(first), "to": dotted(last)} for first, last in spans],
        "fit": _search(verdict.search) if verdict.search else None,
        "notes": list(verdict.notes),
    }


def show_verdict(verdict: CheckResult, *, as_json: bool, in_full: bool) -> None:
    if as_json:
        show_json(document(verdict))
    else:
        show_result(render(verdict, in_full=in_full))

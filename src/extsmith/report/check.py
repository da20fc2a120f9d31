"""What `check` found, as text or JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from extsmith.knowledge import versions
from extsmith.model.cause import Cause, Fix
from extsmith.model.check_result import SEVERITIES, CheckResult, Problem
from extsmith.model.fit import Revision, RevisionSearch
from extsmith.model.version import Version, dotted
from extsmith.report.console import show_json, show_result
from extsmith.report.documents import cause_document, common_keys, environment_document, version_text
from extsmith.report.layout import SYSTEM_NAMES, WIDTH, counted, fix_lines, labelled, source_line

_LABELS = {"blocking": "error", "handled": "handled", "warning": "warning"}
_PLACES = {"blocking": 3, "handled": 1, "warning": 1}
_MAX_OF_A_KIND = 12


def _places(cause: Cause, limit: int | None) -> list[str]:
    lines = [source_line(place)[: WIDTH * 2] for place in cause.evidence]
    left = len(lines[limit:]) if limit else 0
    return [*lines[:limit], *([f"  and {counted(left, 'more place')}"] if left else [])]


def _problem(problem: Problem, shown_fixes: set[Fix], in_full: bool) -> list[str]:
    """A fix that was already shown is not repeated."""
    cause = problem.cause
    limit = None if in_full else _PLACES[problem.severity] + (cause.code == "submodule-missing")
    lines = [f"{_LABELS[problem.severity]}[{cause.code}]: {cause.summary}", *_places(cause, limit)]
    fixes = cause.fixes if in_full or problem.severity == "blocking" else cause.fixes[:1]
    if problem.severity == "warning" and not in_full:
        fixes = tuple(fix for fix in fixes if fix.commands and fix.kind in ("mend", "other-revision"))
    lines += fix_lines(fix for fix in fixes if fix not in shown_fixes)
    shown_fixes.update(fixes)
    return lines


def _releases(first: Version, last: Version) -> str:
    if last == versions.newest_known_torch():
        return f"{dotted(first)} or later"
    return dotted(first) if first == last else f"{dotted(first)} to {dotted(last)}"


def _range(result: CheckResult) -> str:
    """It is about torch's API only, so it must not claim that the source builds."""
    if not result.torch_range:
        return "matches no release of torch from 1.0 on"
    releases = ", ".join(_releases(*span) for span in result.torch_range)
    has_doubts = any(cause.code in ("torch-too-new", "torch-too-old") for cause in result.causes("warning"))
    return f"matches torch {releases}" + (", apart from the warnings" if has_doubts else "")


def _target(result: CheckResult) -> str:
    machine = result.environment
    gpu = (
        f"CUDA {dotted(result.cuda)}"
        if result.cuda
        else "ROCm"
        if machine.torch and machine.torch.variant == "rocm"
        else "no CUDA"
    )
    python = f"Python {dotted(machine.python.version[:2])}" if machine.python.version else None
    return ", ".join(filter(None, (str(machine.torch), gpu, python, SYSTEM_NAMES.get(machine.system or ""))))


def _needs(result: CheckResult) -> str:
    needs, names = result.needs, {"cmake": "CMake", "cuda": "CUDA"}
    lowest = dict(sorted(needs.at_least))
    parts = [f"C++{needs.standard}"] if needs.standard else []
    return ", ".join(
        [*parts, *(f"{names.get(tool, tool)} {dotted(least)} or later" for tool, least in lowest.items())]
    )


def _heading(result: CheckResult) -> str:
    name = result.name or result.spec
    blocking, handled, warnings = (len(result.causes(severity)) for severity in SEVERITIES)
    ending = f", and {counted(warnings, 'warning')}" if warnings else ""
    if blocking:
        return f"{name} will not build: {counted(blocking, 'blocking problem')}{ending}"
    if handled:
        return f"{name} needs `extsmith install`, which handles its {counted(handled, 'problem')}{ending}"
    return f"static analysis found no {'definite ' if warnings else ''}problems in {name}{ending}"


def _summary(result: CheckResult) -> list[str]:
    fit = result.search.fit if result.search else None
    places = [place for cause in fit.causes[:1] for place in cause.evidence[:1]] if fit else []
    where = "".join(f"{place.file}:{place.line}" for place in places)
    rows = [
        (
            "read ",
            counted(result.files, "file")
            + (f" of {counted(len(result.extensions), 'extension')}" if result.extensions else ""),
        ),
        ("for  ", _target(result)),
        ("needs", _needs(result)),
        ("API  ", _range(result) if result.torch_range is not None else ""),
        ("broke", f"{fit.broken_by}, at {where}" if fit and where else ""),
        *(("note ", note) for note in result.notes),
    ]
    return [_heading(result), *(line for label, text in rows if text for line in labelled(label, text))]


def render(result: CheckResult, *, in_full: bool = False) -> str:
    shown_fixes: set[Fix] = set()
    paragraphs = []
    for severity in _LABELS:
        problems = [problem for problem in result.problems if problem.severity == severity]
        shown = problems if in_full or severity == "blocking" else problems[:_MAX_OF_A_KIND]
        paragraphs += [_problem(problem, shown_fixes, in_full) for problem in shown]
        paragraphs += [[f"{len(problems) - len(shown)} more of that kind; -v shows them"]] * (
            len(shown) < len(problems)
        )
    return "\n\n".join("\n".join(lines) for lines in (*paragraphs, _summary(result)))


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


def document(result: CheckResult) -> dict[str, Any]:
    def listed(*severities: str) -> list[dict[str, Any]]:
        chosen = (problem for problem in result.problems if problem.severity in severities)
        return [
            {**cause_document(problem.cause), "blocking": problem.severity == "blocking"}
            for problem in chosen
        ]

    spans = result.torch_range
    return {
        **common_keys(),
        "causes": listed("blocking", "handled"),
        "warnings": listed("warning"),
        "environment": environment_document(result.environment) | {"cuda": version_text(result.cuda)},
        "name": result.name,
        "extensions": list(result.extensions),
        "files_read": result.files,
        "needs": {
            "standard": result.needs.standard,
            "at_least": {tool: dotted(least) for tool, least in sorted(result.needs.at_least)},
        },
        "torch_range": None
        if spans is None
        else [{"from": dotted(first), "to": dotted(last)} for first, last in spans],
        "fit": _search(result.search) if result.search else None,
        "notes": list(result.notes),
    }


def _document_of_several(results: Sequence[CheckResult]) -> dict[str, Any]:
    """The lists are joined, so that a program that reads one project's keys sees every problem."""
    parts = [document(result) | {"spec": result.spec} for result in results]
    joined = ("causes", "warnings", "extensions", "notes")
    return {
        **document(CheckResult(spec="", environment=results[0].environment, cuda=results[0].cuda)),
        **{key: [item for part in parts for item in part[key]] for key in joined},
        "files_read": sum(result.files for result in results),
        "projects": parts,
    }


def show_check_results(results: Sequence[CheckResult], *, as_json: bool, in_full: bool) -> None:
    if as_json:
        show_json(document(results[0]) if len(results) == 1 else _document_of_several(results))
    elif len(results) == 1:
        show_result(render(results[0], in_full=in_full))
    else:
        blocked = [result.spec for result in results if result.causes("blocking")]
        ending = f"will not build: {', '.join(blocked)}" if blocked else "none has a blocking problem"
        sections = (f"== {result.spec} ==\n\n{render(result, in_full=in_full)}" for result in results)
        show_result("\n\n".join((*sections, f"checked {len(results)} projects; {ending}")))

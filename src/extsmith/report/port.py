"""The result of `port`: the patch on standard output, and everything else on standard error."""

from __future__ import annotations

import sys
from collections import defaultdict

from extsmith.model.cause import Cause, Evidence, Fix
from extsmith.model.mends import Port, Unmended
from extsmith.model.version import dotted
from extsmith.report.console import show_code, show_json, show_problem
from extsmith.report.documents import common_keys, fix_document
from extsmith.report.layout import counted
from extsmith.report.mends import change_documents, change_lines, leftover_document, leftover_lines

_MAX_WARNINGS = 15


def _causes(port: Port) -> list[Cause]:
    blocking: dict[str, list[Unmended]] = defaultdict(list)
    for leftover in (place for place in port.remaining if place.blocking):
        blocking[leftover.summary].append(leftover)
    return [
        Cause(
            first.code,
            first.summary,
            evidence=tuple(Evidence(place.name, place.line, place.file) for place in (first, *others)),
            fixes=tuple(filter(None, (Fix(first.advice) if first.advice else None, port.fitting))),
        )
        for first, *others in blocking.values()
    ]


def _ending(port: Port) -> str:
    cuda = f"and CUDA {dotted(port.cuda[:2])}" if port.cuda else "(with no CUDA, which --cuda names)"
    target = f"{port.environment.torch} {cuda}"
    files = counted(port.files, "file")
    if not port.files:
        return f"nothing {'can be mended' if port.remaining else 'needs mending'} for {target}"
    if port.written:
        return f"wrote {files} for {target}"
    return (
        f"the patch updates {files} for {target}; apply it with --write, or with `git apply` in {port.base}"
    )


def _mend_lines(port: Port) -> list[str]:
    needed = change_lines(mend for mend in port.changes if mend not in port.unneeded)
    unneeded = change_lines(sorted(port.unneeded))
    return [
        *(f"mend     {line}" for line in needed),
        *(f"mend     {line} (this build does not use that code)" for line in unneeded),
    ]


def _show_patch(patch: bytes) -> None:
    """Byte for byte, unless a terminal reads it."""
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(patch)
        sys.stdout.buffer.flush()
    elif patch:
        show_code(patch.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n"))


def show_port(port: Port, *, as_json: bool, quiet: bool) -> None:
    fitting = port.fitting
    if as_json:
        show_json(
            {
                **common_keys(port.environment, _causes(port)),
                "changes": change_documents(port.changes),
                "remaining": list(map(leftover_document, port.remaining)),
                "fitting_environment": fitting and fix_document(fitting),
                "patch": port.patch.decode(errors="surrogateescape"),
                "patch_base": port.base,
                "written": port.written,
            },
            code=("patch",),
        )
        return
    if not port.written:
        _show_patch(port.patch)
    lines = [] if quiet else _mend_lines(port)
    for label, blocking in (("remains", True), ("warning", False)):
        left = leftover_lines(place for place in port.remaining if place.blocking == blocking)
        shown = left if blocking else left[:_MAX_WARNINGS]
        lines += [f"{label}  {line}" for line in shown]
        lines += [f"{label}  and {len(left) - len(shown)} more, which --json lists"] * (shown != left)
    if fitting:
        lines += [
            "",
            f"Port these by hand, or {fitting.summary}:",
            *(f"    {command}" for command in fitting.commands),
            "",
        ]
    lines += [] if quiet else [_ending(port)]
    if lines:
        show_problem("\n".join(lines))

"""Words the changes made to a source, and what remains."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from extsmith.model.mends import Change, Leftover
from extsmith.report.console import printable, show_result


def change_lines(changes: Iterable[Change]) -> list[str]:
    """One for each kind of change in each file, with all its lines."""
    lines: dict[tuple[str, str], dict[int, None]] = defaultdict(dict)
    for change in changes:
        lines[change.file, change.summary][change.line] = None
    return [f"{file}:{','.join(map(str, at))}: {summary}" for (file, summary), at in lines.items()]


def leftover_line(leftover: Leftover) -> str:
    advice = f"; {leftover.advice}" if leftover.advice else ""
    return f"{leftover.file}:{leftover.line}: {leftover.summary}{advice}"


def change_documents(changes: Iterable[Change]) -> list[dict[str, Any]]:
    return list(map(asdict, changes))


def leftover_document(leftover: Leftover) -> dict[str, Any]:
    keys = ("file", "line", "name", "code", "summary", "blocking", "advice")
    return {key: getattr(leftover, key) for key in keys}


def show_patch(patch: bytes) -> None:
    """Byte for byte, unless a terminal reads it."""
    if sys.stdout.isatty():
        show_result(printable(patch.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n")))
    else:
        sys.stdout.buffer.write(patch)
        sys.stdout.buffer.flush()

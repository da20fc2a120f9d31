"""Formats the changes made to a source, and what remains."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from extsmith.model.mends import Mend, Unmended


def _grouped(places: Iterable[tuple[str, int, str]]) -> list[str]:
    """One line for each message in each file, with all its line numbers."""
    lines: dict[tuple[str, str], dict[int, None]] = defaultdict(dict)
    for file, line, text in places:
        lines[file, text][line] = None
    return [f"{file}:{','.join(map(str, at))}: {text}" for (file, text), at in lines.items()]


def change_lines(changes: Iterable[Mend]) -> list[str]:
    return _grouped((change.file, change.line, change.summary) for change in changes)


def changes_by_file(changes: Iterable[Mend]) -> list[str]:
    """One line for each file, such as "a.cpp:3,9: one change; 5: another"."""
    of_file: dict[str, list[Mend]] = defaultdict(list)
    for change in changes:
        of_file[change.file].append(change)
    return [
        f"{file}:" + "; ".join(line.removeprefix(f"{file}:") for line in change_lines(mends))
        for file, mends in of_file.items()
    ]


def leftover_lines(leftovers: Iterable[Unmended]) -> list[str]:
    return _grouped(
        (place.file, place.line, "; ".join(filter(None, (place.summary, place.advice))))
        for place in leftovers
    )


def change_documents(changes: Iterable[Mend]) -> list[dict[str, Any]]:
    keys = ("file", "line", "rule", "name", "summary")
    return [{key: getattr(change, key) for key in keys} for change in changes]


def leftover_document(leftover: Unmended) -> dict[str, Any]:
    keys = ("file", "line", "name", "code", "summary", "blocking", "advice")
    return {key: getattr(leftover, key) for key in keys}

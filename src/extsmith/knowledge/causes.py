"""The root-cause codes, with the usual fixes for each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from extsmith.knowledge.files import table
from extsmith.model.cause import FixKind


class FixTemplate(NamedTuple):
    """A fix with {placeholders}. It is not shown if the value of a placeholder is unknown."""

    summary: str
    run: Sequence[str] = ()
    kind: FixKind | None = None
    on: Sequence[str] = ("linux", "macos", "windows")
    group: str | None = None  # only the first that applies in a group is shown
    automatic: bool = False  # what `extsmith install` does by itself
    toolchain: bool = False  # `extsmith env` does it too, for builds that do not use pip
    after_failure: bool = False  # recommends `check` or `--fit`, so these two do not show it
    unless: str | None = None  # not shown if this placeholder has a value
    general: bool = False  # left out where the signature has a fix of its own


def cause_meanings() -> dict[str, str]:
    return {code: row["meaning"] for code, row in table("causes").items()}


def is_mendable(code: str) -> bool:
    """Whether an edit to the source may fix this cause."""
    return bool(table("causes").get(code, {}).get("mendable"))


def advice(code: str) -> tuple[FixTemplate, ...]:
    return tuple(FixTemplate(**row) for row in table("causes")[code]["fixes"])

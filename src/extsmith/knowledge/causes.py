"""The root-cause codes, with the usual ways out of each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from extsmith.knowledge.files import table
from extsmith.model.cause import FixKind


class FixTemplate(NamedTuple):
    """A fix with {blanks}. It is left out where a blank is unknown."""

    say: str
    run: Sequence[str] = ()
    kind: FixKind | None = None
    on: Sequence[str] = ("linux", "macos", "windows")
    group: str | None = None  # only the first that applies in a group is shown
    automatic: bool = False  # what `extsmith install` does by itself
    toolchain: bool = False  # ... and so does `extsmith env`, for builds that are not pip's
    after_failure: bool = False  # points to `check` or `--fit`, and so is not for their own output
    unless: str | None = None  # a blank that, where it is known, rules it out
    general: bool = False  # left out where the signature has a fix of its own


def meanings() -> dict[str, str]:
    return {code: row["meaning"] for code, row in table("causes").items()}


def advice(code: str) -> tuple[FixTemplate, ...]:
    return tuple(FixTemplate(**row) for row in table("causes")[code]["fixes"])

"""The newest revision of a project that fits a torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from extsmith.model.cause import Cause
from extsmith.model.spec import ConfigSettings


@dataclass(frozen=True)
class Revision:
    kind: Literal["commit", "release"]
    name: str  # a full commit id, or a version
    date: str = ""
    subject: str = ""

    def __str__(self) -> str:
        label = f"commit {self.name[:8]}" if self.kind == "commit" else f"release {self.name}"
        details = ", ".join(filter(None, (self.date, self.subject[:70])))
        return f"{label} ({details})" if details else label


@dataclass(frozen=True, kw_only=True)
class Fit:
    found: Revision
    config_settings: ConfigSettings = ()  # to build it with: an older setup.py may spell a switch otherwise
    broken_by: Revision | None = None  # the next one, which does not fit
    causes: tuple[Cause, ...] = ()  # why that one does not

    @property
    def kind(self) -> str:
        return self.found.kind

    @property
    def revision(self) -> str:
        return self.found.name

    @property
    def summary(self) -> str:
        why = f": {self.causes[0].summary}" if self.causes else ""
        return f"{self.found} is the newest that fits" + (
            f"; {self.broken_by} broke it{why}" if self.broken_by else ""
        )


@dataclass(frozen=True)
class RevisionSearch:
    fit: Fit | None
    read: int  # revisions
    limit: str | None = None  # why other revisions were not read

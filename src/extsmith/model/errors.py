"""Every failure that extsmith expects. The command line turns these, and only these, into text."""

from __future__ import annotations

from pathlib import Path

from extsmith.model.cause import Cause, Evidence, Fix


class ExtsmithError(Exception):
    exit_status = 1

    def __init__(self, *causes: Cause, log: Path | None = None) -> None:
        super().__init__(causes[0].summary)
        self.causes = causes
        self.log = log


class UsageError(ExtsmithError):
    """Bad usage or unreadable input."""

    exit_status = 2

    def __init__(self, summary: str, hint: str | None = None, *, code: str = "bad-input") -> None:
        super().__init__(Cause(code, summary, fixes=(Fix(hint),) if hint else ()))


class UnsupportedError(ExtsmithError):
    """A command that this operating system does not have."""

    exit_status = 2


class BlockedError(ExtsmithError):
    """A problem whose cause is known without reading a log."""

    def __init__(
        self, code: str, summary: str, *fixes: Fix, evidence: tuple[str, ...] = (), log: Path | None = None
    ) -> None:
        lines = tuple(Evidence(text) for text in evidence)
        super().__init__(Cause(code, summary, evidence=lines, fixes=fixes), log=log)

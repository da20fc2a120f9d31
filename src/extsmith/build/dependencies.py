"""Looks ahead through published metadata, so that pip never meets an extension that it would build itself.

This is no resolver: it follows the newest release of each requirement, and pip has the last word.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from email.parser import BytesHeaderParser

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extsmith.binary.wheel import read_wheel
from extsmith.build.job import Job
from extsmith.machine.packages import Installed, applying
from extsmith.model.errors import BlockedError, UsageError
from extsmith.obtain.sources import Obtainer
from extsmith.obtain.specs import parse_spec


@dataclass(frozen=True)
class Dependencies:
    job: Job
    obtainer: Obtainer
    _asked: dict[str, tuple[str, ...] | None] = field(default_factory=dict)

    def without_wheels(
        self, requirement: Requirement, installed: Installed, ours: Collection[str]
    ) -> list[Requirement]:
        """Of the requirement and all below it, those that are in `ours` or would have to be built."""
        found, seen, waiting = [], {"torch"}, [requirement]
        while waiting:
            each = waiting.pop(0)
            name = canonicalize_name(each.name)
            key = f"{name}{sorted(each.extras)}" if each.extras and name != "torch" else name
            if key in seen or (name not in ours and installed.satisfies(each)):
                continue
            seen.add(key)
            lines = None if name in ours or each.url else self._published(each)
            if lines is None:
                found.append(each)
            else:
                waiting += applying(lines, self.job.machine.python, each.extras)
        return found

    def _published(self, requirement: Requirement) -> tuple[str, ...] | None:
        """What its wheel requires. None if it has only a source."""
        if str(requirement) not in self._asked:
            self.job.progress.stage(f"looking up {requirement}")
            self._asked[str(requirement)] = self._ask(requirement)
        return self._asked[str(requirement)]

    def _ask(self, requirement: Requirement) -> tuple[str, ...] | None:
        index = self.obtainer.index
        try:
            release = index.find(parse_spec(str(requirement)))
            if not release.wheel or release.may_be_for_another_torch:
                return None
            if release.metadata:
                metadata = BytesHeaderParser().parsebytes(index.download(release.metadata).read_bytes())
                return tuple(metadata.get_all("Requires-Dist", []))
            # A compiled wheel is too large to fetch for this alone.
            return read_wheel(index.download(release.wheel)).requirements if release.is_pure else ()
        except (UsageError, BlockedError):
            return ()  # pip is asked next, and says what is wrong

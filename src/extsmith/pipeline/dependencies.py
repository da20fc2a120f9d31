"""Looks ahead through published metadata, so that pip never meets an extension that it would build itself.

This is no resolver: it follows the newest release of each requirement, and pip has the last word.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from email.parser import BytesHeaderParser

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extsmith.binary.wheel import read_wheel
from extsmith.fetch.sources import SourceFetcher
from extsmith.fetch.specs import spec_by_name
from extsmith.model.errors import BlockedError, UsageError
from extsmith.pipeline.job import Job
from extsmith.probe.packages import Installed, applying


def is_installed(job: Job, requirement: Requirement, installed: Installed) -> bool:
    """In a version that the constraints allow too."""
    spec = job.pip.constrained(spec_by_name(requirement))
    return spec.kind == "index" and all(map(installed.satisfies, (requirement, Requirement(spec.location))))


def unmet(job: Job, requirements: Iterable[Requirement], *, no_deps: bool) -> list[Requirement]:
    """Those that pip would act on, because they or something that they depend on is not installed."""
    installed, python = Installed(job.machine.python), job.machine.python
    results: dict[str, bool] = {}

    def is_met(requirement: Requirement) -> bool:
        key = str(requirement)
        if key not in results and canonicalize_name(requirement.name) != "torch":
            results[key] = True  # for packages that depend on each other
            found = None if no_deps else installed.get(requirement.name)
            below = applying(found.requires or (), python, requirement.extras) if found else []
            is_there = is_installed(job, requirement, installed)
            results[key] = is_there and all(is_met(each) for each in below if not each.url)
        return results.get(key, True)

    return [each for each in requirements if not is_met(each)]


@dataclass(frozen=True)
class Dependencies:
    job: Job
    fetcher: SourceFetcher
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
            if key in seen or (name not in ours and is_installed(self.job, each, installed)):
                continue
            seen.add(key)
            has_url = each.url or self.job.pip.constrained(spec_by_name(each)).kind != "index"
            lines = None if name in ours or has_url else self.published(each)
            if lines is None:
                found.append(each)
            else:
                waiting += applying(lines, self.job.machine.python, each.extras)
        return found

    def published(self, requirement: Requirement) -> tuple[str, ...] | None:
        """What its wheel requires. None if it has only a source."""
        if str(requirement) not in self._asked:
            self.job.progress.stage(f"looking up {requirement}")
            self._asked[str(requirement)] = self._ask(requirement)
        return self._asked[str(requirement)]

    def _ask(self, requirement: Requirement) -> tuple[str, ...] | None:
        index = self.fetcher.index
        try:
            release = index.find(spec_by_name(requirement))
            if not release.wheel or release.may_be_for_another_torch:
                return None
            if release.metadata:
                metadata = BytesHeaderParser().parsebytes(index.download(release.metadata).read_bytes())
                return tuple(metadata.get_all("Requires-Dist", []))
            # A compiled wheel is too large to fetch for this alone.
            return read_wheel(index.download(release.wheel)).requirements if release.is_pure else ()
        except (UsageError, BlockedError):
            return ()  # pip is asked next, and says what is wrong

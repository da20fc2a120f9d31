"""The options of `setup`, and what all its stages share."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from extsmith.fetch.pip_settings import PipSettings
from extsmith.fetch.sources import SourceFetcher
from extsmith.model.environment import Python
from extsmith.pipeline.wheelhouse.environments import Environments
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.settings import Settings


@dataclass(frozen=True, kw_only=True)
class SetupRequest:
    location: str = "."
    requirement_files: tuple[str, ...] = ()
    included: tuple[str, ...] = ()  # folders
    excluded: tuple[str, ...] = ()  # folders, and names of requirements
    torch: str | None = None
    no_deps: bool = False
    pip_options: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class SetupContext:
    request: SetupRequest
    settings: Settings
    cache: Cache
    progress: Progress
    scratch: Path

    @property
    def environments(self) -> Environments:
        return Environments(self.settings, self.cache, self.progress, self.request.pip_options)

    def pip_for(self, python: Python) -> PipSettings:
        return PipSettings(python, offline=self.settings.offline, given=list(self.request.pip_options))

    def fetcher_for(self, python: Python) -> SourceFetcher:
        return SourceFetcher(self.pip_for(python), python, self.cache)

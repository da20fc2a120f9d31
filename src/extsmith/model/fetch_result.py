"""The result of `fetch`: what it downloaded to the cache."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from extsmith.model.environment import Environment
from extsmith.model.toolchain import Toolchain


@dataclass(frozen=True, kw_only=True)
class FetchResult:
    machine: Environment
    cache: Path
    sources: tuple[str, ...]
    wheels: tuple[str, ...]
    toolchains: tuple[Toolchain, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    dry_run: bool

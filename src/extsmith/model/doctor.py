"""What `doctor` found."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from extsmith.model.cause import Cause
from extsmith.model.environment import Environment, Program
from extsmith.model.toolchain import Toolchain


@dataclass(frozen=True, kw_only=True)
class ProjectStatus:
    """The status of an installed project that has notes."""

    name: str
    version: str
    first_use: bool
    toolchain: Toolchain | None = None  # the one that `run` would use for it
    remarks: tuple[str, ...] = ()
    tested: bool | None = None


@dataclass(frozen=True, kw_only=True)
class DoctorReport:
    machine: Environment
    jobs: int
    cache: Path
    cache_free: int
    toolchain: Toolchain | None = None
    incompatibilities: tuple[tuple[Program, str], ...] = ()
    projects: tuple[ProjectStatus, ...] = ()
    connections: tuple[dict[str, Any], ...] = ()  # to the shared cache and workers: name, address, ok, detail
    notes: tuple[str, ...] = ()
    causes: tuple[Cause, ...] = ()
    tested: str | None = None  # what --test showed
    log: Path | None = None

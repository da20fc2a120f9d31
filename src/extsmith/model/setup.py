"""What `setup` finds in a repository, plans and does."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from extsmith.model.cause import Cause
from extsmith.model.environment import Environment
from extsmith.model.outcome import PackageResult
from extsmith.model.spec import ConfigSettings, Spec

Method = Literal["install", "editable", "in-place", "cmake", "script", "first-use"]


@dataclass(frozen=True, kw_only=True)
class Component:
    """A part of a repository that is built or installed by itself. Paths start from the repository's root."""

    path: str  # of its folder; "." is the root
    method: Method
    name: str | None = None
    compiles: bool = True
    instructed_by: str | None = None  # the file and line that say how it is built
    script: str | None = None  # a shell script, or a setup script that is not named setup.py
    build_folder: str | None = None  # for CMake
    cmake_targets: tuple[str, ...] = ()  # none means all
    config_settings: ConfigSettings = ()
    variables: tuple[tuple[str, str], ...] = ()
    extras: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()  # those that can be read without running it
    generated_files: frozenset[str] = frozenset()  # that its build script writes

    @property
    def is_installed(self) -> bool:
        return self.method in ("install", "editable")

    @property
    def compiles_in_repository(self) -> bool:
        """Otherwise it is built in a private copy, where mends need no permission."""
        return self.compiles and self.method != "install"


@dataclass(frozen=True)
class LeftOut:
    """A folder, file or requirement that is not used."""

    subject: str
    reason: str


@dataclass(frozen=True)
class RelaxedPin:
    requirement: str  # as the repository states it
    origin: str
    reason: str


@dataclass(frozen=True)
class Resolution:
    """The requirements, after comparing them with the environment and the package index."""

    specs: tuple[Spec, ...] = ()  # all that the environment has to satisfy
    missing: tuple[Spec, ...] = ()  # those that it does not satisfy yet
    relaxed: tuple[RelaxedPin, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    unavailable: tuple[Cause, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TargetEnvironment:
    machine: Environment  # as it will be once torch is installed
    folder: Path
    is_new: bool = False
    torch_requirement: str | None = None  # set if torch has to be installed
    reason: str = ""  # why that torch was chosen
    synced_by_uv: bool = False


@dataclass(frozen=True, kw_only=True)
class SetupPlan:
    root: Path
    environment: TargetEnvironment
    submodules: tuple[str, ...]  # to fill
    components: tuple[Component, ...]  # in build order
    up_to_date: frozenset[Component]
    left_out: tuple[LeftOut, ...]
    requirements: Resolution
    needs_sync: bool
    patch: bytes
    patched_files: tuple[str, ...]
    main_script: str | None = None

    @property
    def to_build(self) -> list[Component]:
        return [c for c in self.components if c not in self.up_to_date and c.method != "first-use"]

    @property
    def is_empty(self) -> bool:
        has_installs = self.environment.torch_requirement or self.needs_sync or self.requirements.missing
        return not (has_installs or self.submodules or self.to_build or self.patch)


@dataclass(frozen=True, kw_only=True)
class SetupOutcome:
    plan: SetupPlan  # with the pins that were relaxed and the patch that was applied in the end
    packages: tuple[PackageResult, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    seconds: float = 0
    dry_run: bool = False


@dataclass(frozen=True, kw_only=True)
class UndoOutcome:
    restored: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    uninstalled: tuple[str, ...] = ()
    dry_run: bool = False

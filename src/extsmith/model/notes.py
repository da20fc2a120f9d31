"""Facts that only a project knows about its own build. docs/reference/notes.md describes each field."""

from __future__ import annotations

from dataclasses import dataclass

from extsmith.model.publishers import Publisher
from extsmith.model.version import Version


@dataclass(frozen=True, kw_only=True)
class Switch:
    """A way to ask a project's build for an op."""

    variable: str | None = None
    option: str | None = None
    library: str | None = None  # a pattern for the name of what it builds; None for "whatever can be built"
    gpu: bool = True
    tools: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Note:
    name: str
    versions: str = ""  # a PEP 440 specifier
    source: str = ""
    first_use: bool | None = None
    kernels_on_request: bool | None = None
    any_toolkit: bool | None = None
    tools: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    at_least: tuple[tuple[str, Version], ...] = ()
    at_most: tuple[tuple[str, Version], ...] = ()
    job_memory_gb: float | None = None  # the peak of its largest compile
    cpu_seconds: float | None = None  # of all its compiles, for one GPU architecture
    longest_file_seconds: float | None = None
    variables: tuple[tuple[str, str], ...] = ()
    requires: tuple[str, ...] = ()
    skipped: str | None = None  # a pattern for the lines of a log that say why an op is left out
    self_test: str | None = None
    cache_builds: tuple[str, ...] = ()
    cache_modules: tuple[str, ...] = ()
    switches: tuple[Switch, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ProgramNote:
    """Where to find or download a program that is not part of a toolchain."""

    name: str
    package: str | None = None  # a conda-forge spec
    places: tuple[str, ...] = ()


@dataclass(frozen=True)
class Notes:
    """Later entries override earlier ones."""

    projects: tuple[Note, ...] = ()
    programs: tuple[ProgramNote, ...] = ()
    publishers: tuple[Publisher, ...] = ()

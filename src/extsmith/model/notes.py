"""Facts that only a project knows about its own build. docs/reference/notes.md describes each field."""

from __future__ import annotations

from dataclasses import dataclass

from extsmith.model.arch import Arch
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


@dataclass(frozen=True)
class SupportedGpus:
    """The NVIDIA GPUs on which a project's kernels can run."""

    archs: tuple[Arch, ...]
    and_later: bool = False

    def __contains__(self, gpu: Arch) -> bool:
        is_later = self.and_later and gpu.capability > max(self.archs).capability
        return is_later or any(gpu.capability == arch.capability for arch in self.archs)

    def __str__(self) -> str:
        *others, last = [*map(str, self.archs), *["later"] * self.and_later]
        return f"{', '.join(others)} or {last}" if others else last


@dataclass(frozen=True, kw_only=True)
class Repository:
    """Where the source is, for a project whose releases are missing from PyPI."""

    url: str
    releases: tuple[tuple[str, str], ...]  # each version with its tag or commit, newest first
    subdirectory: str | None = None
    pypi_versions: str | None = None  # a PEP 440 specifier for what PyPI has under this name
    pypi_project: str | None = None  # what that is, if it is another project


@dataclass(frozen=True, kw_only=True)
class HiddenError:
    """A message that a project prints in place of the error from loading its library."""

    message: str  # a regular expression
    reveal: str  # a line of Python that raises the real error


@dataclass(frozen=True, kw_only=True)
class Note:
    name: str
    versions: str = ""  # a PEP 440 specifier
    source: str = ""
    verified: str | None = None
    repository: Repository | None = None
    systems: tuple[str, ...] | None = None
    gpus: SupportedGpus | None = None
    alternative: str | None = None  # what to use with other GPUs or systems
    arch_variable: str | None = None
    arch_example: str | None = None  # how that variable spells 8.0 and 8.6
    force_build_variable: str | None = None  # under pip, its setup.py downloads a wheel unless this is TRUE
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
    gpu_variables: tuple[tuple[str, str], ...] = ()
    kernels_off: tuple[tuple[str, str], ...] = ()
    requires: tuple[str, ...] = ()
    skipped: str | None = None  # a pattern for the lines of a log that say why an op is left out
    self_test: str | None = None
    kernel_test: str | None = None
    imports: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()  # full module names, which may be patterns
    hidden_errors: tuple[HiddenError, ...] = ()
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

    def __add__(self, later: Notes) -> Notes:
        return Notes(
            self.projects + later.projects, self.programs + later.programs, self.publishers + later.publishers
        )

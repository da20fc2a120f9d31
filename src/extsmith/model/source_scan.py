"""What reading a source tree reveals, before any judgement.

`sure` is true only of what the build is certain to meet. Paths are POSIX, from the top of the tree.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from extsmith.model.arch import Arch
from extsmith.model.environment import Torch
from extsmith.model.spec import ConfigSettings
from extsmith.model.version import Version

Library = Literal["torch", "cuda", "std"]


@dataclass(frozen=True, kw_only=True)
class BuildConfig:
    """The build that a source is read for."""

    torch: Torch
    system: str = "linux"
    processor: str | None = None
    python: Version | None = None
    cuda: Version | None = None  # the toolkit's; None for a build without one
    archs: tuple[Arch, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    config_settings: ConfigSettings = ()
    header_dirs: tuple[Path, ...] | None = None  # what the compiler searches anyway; None on another machine

    @property
    def rocm(self) -> bool:
        return self.torch.variant == "rocm"


@dataclass(frozen=True, order=True)
class SourceLocation:
    file: str
    line: int | None = None
    text: str = ""


@dataclass(frozen=True)
class Mention:
    """Something that a file names."""

    name: str
    place: SourceLocation
    sure: bool


@dataclass(frozen=True, kw_only=True)
class Use:
    """A header or name from outside the project, with the places that need it."""

    name: str
    kind: Literal["header", "name"]
    library: Library | None  # None for a header that nothing is known to provide
    places: tuple[SourceLocation, ...]  # a sure one first
    sure: bool
    quoted: bool = False


@dataclass(frozen=True, kw_only=True)
class TranslationUnit:
    """One source file with the flags that it is compiled with."""

    path: str
    sure: bool
    named_at: SourceLocation
    include_dirs: tuple[str, ...] = ()  # absolute ones lie outside the tree
    macros: tuple[tuple[str, str | None, bool], ...] = ()  # name, value if known, whether surely defined
    more_dirs: bool = False  # there may be others, which could not be read
    more_macros: bool = False


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What the build scripts do."""

    units: tuple[TranslationUnit, ...] = ()
    extensions: tuple[str, ...] = ()  # those that are, or may be, built
    guessed: bool = False  # the scripts name no source, so the units are all that the tree has
    gpu_extensions: tuple[Mention, ...] = ()
    flags: tuple[Mention, ...] = ()
    refusal: Mention | None = None  # the message with which setup.py stops
    absent_inputs: tuple[Mention, ...] = ()  # what the scripts open or enter, and the tree lacks
    written: frozenset[str] = frozenset()  # files that the scripts make or change
    writes_more: bool = False
    edits_sources: bool = False
    fetches_submodules: bool = False
    cmake_minimums: tuple[Mention, ...] = ()
    cmake_packages: tuple[Mention, ...] = ()
    requirements: tuple[Mention, ...] = ()
    python_requires: Mention | None = None
    variables: frozenset[str] = frozenset()  # those that the scripts ask for
    options: frozenset[str] = frozenset()  # those that setup.py looks for in sys.argv
    unknown_options: tuple[str, ...] = ()  # given, and taken by nothing
    asks_torch_version: bool = False


@dataclass(frozen=True)
class EmptySubmodule:
    path: str
    url: str | None
    place: SourceLocation


@dataclass(frozen=True, kw_only=True)
class SourceScan:
    recipe: Recipe
    uses: tuple[Use, ...] = ()
    errors: tuple[Mention, ...] = ()  # #error lines
    absent_sources: tuple[Mention, ...] = ()
    empty_submodules: tuple[EmptySubmodule, ...] = ()
    files: frozenset[str] = frozenset()  # the sources and headers that were read
    unit_of: Mapping[str, TranslationUnit] = field(default_factory=dict)  # for each that is surely compiled
    unread: tuple[str, ...] = ()  # over the size limit
    # For each file, the lines from which it is surely compiled (True), perhaps (None), or not (False).
    stretches: Mapping[str, Sequence[tuple[int, bool | None]]] = field(default_factory=dict)

    def compiles(self, file: str, line: int) -> bool | None:
        return next((sure for start, sure in reversed(self.stretches.get(file, ())) if start <= line), False)

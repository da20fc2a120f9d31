"""What is known about a wheel, library or installed package after reading it. diagnose.binary checks it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from extsmith.binary.built_for import BuiltFor
from extsmith.binary.fatbin import GpuCode
from extsmith.binary.library import BuiltLibrary
from extsmith.model.environment import Environment
from extsmith.model.version import Version

DRIVER_LIBRARIES = ("libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1", "nvcuda.dll", "nvml.dll")
_WINDOWS_LOAD_ERROR = re.compile(r"DLL load failed|Could not find module|WinError (126|127|193)\b")

TorchApi = Literal["C++", "stable", "linked"]  # "linked": it links torch, but calls nothing in it


@dataclass(frozen=True, kw_only=True)
class MissingLibrary:
    name: str
    needed_by: str
    elsewhere: Path | None = None  # a copy outside the loader's search path


@dataclass(frozen=True, kw_only=True)
class MissingVersion:
    name: str  # such as GLIBCXX_3.4.32
    needed_by: str
    library: Path  # the one that would be loaded
    newest: str | None  # the newest version with that prefix in that library
    elsewhere: Path | None = None  # a copy that has it


@dataclass(frozen=True, kw_only=True)
class MissingSymbol:
    name: str
    needed_by: str
    expected_in: str | None = (
        None  # the library that its version belongs to, or the DLL that its import names
    )
    loaded_copy: Path | None = None  # of that DLL
    unlinked: str | None = None  # a library in the process that defines it, but is not linked


@dataclass(frozen=True)
class OldRuntime:
    """Microsoft's C++ runtime has every symbol that a library needs, but is too old for it."""

    needed_by: str
    toolset: Version  # that built the library
    path: Path
    version: Version


@dataclass(frozen=True)
class BadFile:
    name: str
    problem: str  # continues a sentence that starts with the name: "is empty"
    foreign: bool = False


@dataclass(frozen=True, kw_only=True)
class LoadResult:
    """The errors that the dynamic loader would report."""

    libraries: tuple[MissingLibrary, ...] = ()
    versions: tuple[MissingVersion, ...] = ()
    symbols: tuple[MissingSymbol, ...] = ()
    bad_files: tuple[BadFile, ...] = ()
    assumed_preloads: tuple[
        str, ...
    ] = ()  # libraries that the package's Python code is assumed to load first
    # These two do not stop it from loading.
    delay_loads: tuple[MissingLibrary, ...] = ()
    old_runtime: OldRuntime | None = None

    @property
    def ok(self) -> bool:
        return not (self.libraries or self.versions or self.symbols or self.bad_files)

    @property
    def missing_names(self) -> list[str]:
        """Of libraries, versions and symbols, as the loader's error messages spell them."""
        return [item.name for items in (self.libraries, self.versions, self.symbols) for item in items]

    def explains(self, error: str) -> bool:
        """Whether a real load's error agrees. Windows does not say which DLL or symbol is missing."""
        is_named = any(name in error for name in self.missing_names)
        return is_named or (not self.ok and bool(_WINDOWS_LOAD_ERROR.search(error)))


@dataclass(frozen=True, kw_only=True)
class Binary:
    name: str  # its path in the package
    library: BuiltLibrary
    system: str = "linux"
    processor: str
    loading: LoadResult | None  # None if only other libraries of the package load it
    torch_api: TorchApi | None
    cxx11_abi: bool | None
    cuda: Version | None  # of the runtime that it links
    rocm: Version | None
    python: str | None  # such as cpython-311-x86_64-linux-gnu, cp311-win_amd64, abi3 or cpython-311
    glibc: Version | None
    glibcxx: Version | None
    failure_tolerated: bool = False  # it fails, and the package loads it only on demand or inside a `try`

    def is_native_to(self, machine: Environment) -> bool:
        return self.processor == machine.processor and machine.system in (None, self.system)


@dataclass(frozen=True, kw_only=True)
class InspectedPackage:
    kind: Literal["wheel", "library", "folder", "installed"]
    name: str
    path: Path
    version: str | None = None
    binaries: tuple[Binary, ...] = ()
    bad_files: tuple[BadFile, ...] = ()
    foreign_files: tuple[str, ...] = ()  # libraries for another system, if it has none for this one
    built_for: BuiltFor = field(default_factory=BuiltFor)
    torch_pin: str | None = None  # from its requirements: "==2.4.1"
    requires_python: str | None = None
    refused_tags: tuple[str, ...] = ()  # a wheel's tags, if this Python supports none of them
    absent_requirements: tuple[str, ...] = ()
    origin: tuple[str, ...] = ()  # the arguments of `install` that install it again
    is_from_wheel_file: bool = False  # installed from one, so that `--repair` has no source
    is_torch: bool = False
    recorded: bool = False  # extsmith installed it, and can repair it

    @property
    def uses_torch(self) -> bool:
        return any(binary.torch_api for binary in self.binaries)

    @property
    def gpu_code(self) -> GpuCode:
        return GpuCode.union(binary.library.gpu_code for binary in self.binaries)

"""Reads a shared library's dependencies, search path and GPU code."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from extsmith.binary.elf_file import UnreadableFileError
from extsmith.binary.fatbin import GpuCode, read_fatbin
from extsmith.binary.offload import read_gfx_targets

if TYPE_CHECKING:
    from extsmith.binary.dynamic import DynamicElf


@dataclass(frozen=True, kw_only=True)
class BuiltLibrary:
    path: Path
    soname: str | None
    needed: tuple[str, ...]
    search_path: tuple[str, ...]  # RUNPATH or RPATH
    is_python_module: bool
    gpu_code: GpuCode

    @property
    def links_torch(self) -> bool:
        return any(name.startswith(("libtorch", "libc10")) for name in self.needed)


def read_library(path: Path, *, or_program: bool = False) -> BuiltLibrary | None:
    """None for a file that is not a complete ELF shared library."""
    from extsmith.binary.dynamic import DynamicElf  # pyelftools is slow to import

    try:
        with DynamicElf(path) as elf:
            return None if elf.is_program and not or_program else describe_library(elf)
    except UnreadableFileError:
        return None


def describe_library(elf: DynamicElf) -> BuiltLibrary:
    nvidia, amd = (elf.sections.get(name, (0, 0)) for name in (".nv_fatbin", ".hip_fatbin"))
    return BuiltLibrary(
        path=elf.path,
        soname=elf.soname,
        needed=elf.needed,
        search_path=tuple(filter(None, elf.runpath or elf.rpath)),
        is_python_module=elf.defines(f"PyInit_{elf.path.name.split('.')[0]}"),
        gpu_code=GpuCode(read_fatbin(elf.read, *nvidia), read_gfx_targets(elf.read, *amd)),
    )


def is_library_name(name: str) -> bool:
    return name.endswith(".so") or ".so." in name


def libraries_in(folder: Path) -> list[BuiltLibrary]:
    files = sorted(file for file in folder.rglob("*.so*") if is_library_name(file.name) and file.is_file())
    return [library for file in files if (library := read_library(file))]


def binaries_in(folder: Path) -> list[BuiltLibrary]:
    """Libraries and programs, whatever their names. Symbolic links are not followed."""
    files = sorted(file for file in folder.rglob("*") if file.is_file() and not file.is_symlink())
    return [binary for file in files if (binary := read_library(file, or_program=True))]

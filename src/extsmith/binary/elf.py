"""Reads what a shared library needs and holds."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from extsmith.binary.fatbin import GpuCode, read_fatbin
from extsmith.binary.image import Image, Import, UnreadableFileError
from extsmith.binary.offload import read_gfx_targets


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


def read_library(path: Path) -> BuiltLibrary | None:
    """None for a file that is not a whole ELF shared library."""
    try:
        with Image(path) as image:
            return None if image.is_program else describe(image)
    except UnreadableFileError:
        return None


def describe(image: Image) -> BuiltLibrary:
    nvidia, amd = (image.sections.get(name, (0, 0)) for name in (".nv_fatbin", ".hip_fatbin"))
    return BuiltLibrary(
        path=image.path,
        soname=image.soname,
        needed=image.needed,
        search_path=tuple(filter(None, image.runpath or image.rpath)),
        is_python_module=image.defines(Import(f"PyInit_{image.path.name.split('.')[0]}")),
        gpu_code=GpuCode(read_fatbin(image.read, *nvidia), read_gfx_targets(image.read, *amd)),
    )


def is_library_name(name: str) -> bool:
    return name.endswith(".so") or ".so." in name


def libraries_in(folder: Path) -> list[BuiltLibrary]:
    files = sorted(file for file in folder.rglob("*.so*") if is_library_name(file.name) and file.is_file())
    return [library for file in files if (library := read_library(file))]

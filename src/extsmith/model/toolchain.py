"""One consistent set of tools."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from extsmith.model.arch import Arch, ArchSource
from extsmith.model.environment import Compiler, Hip, Program, Toolkit


@dataclass(frozen=True, kw_only=True)
class Download:
    """Something to provision. `part` is a table of downloads.toml, or a library of cuda_archives.toml."""

    part: str
    version: str = ""
    label: str
    specs: tuple[str, ...] = ()  # instead of the specs in downloads.toml
    without: tuple[str, ...] = ()  # packages of the solution that are not installed
    optional: bool = False  # the build continues if it cannot be downloaded


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    """A program with no path is one of `downloads`. Provisioning fills the paths in."""

    compiler: Compiler
    c_compiler: Compiler | None = None  # for CC and as nvcc's host compiler, if it is not `compiler`
    toolkit: Toolkit | None = None
    hip: Hip | None = None  # instead of `toolkit`, for a ROCm torch
    tools: tuple[Program, ...] = ()
    archs: tuple[Arch, ...] = ()
    gfx: tuple[str, ...] = ()  # instead of `archs`, for a ROCm torch
    arch_source: ArchSource = "option"
    standard: int | None = None  # the lowest that a file using torch may be compiled with
    static_libstdcxx: bool = False  # the compiler's library is newer than the one that Python loads
    python_headers: Path | None = None  # where the target has none of its own
    cuda_libraries: tuple[Path, ...] = ()  # folders with cuBLAS and the like, where nothing else has them
    downloads: tuple[Download, ...] = ()

    def tool(self, name: str) -> Program | None:
        return next((tool for tool in self.tools if tool.name == name), None)

    @property
    def gpu_compiler(self) -> Toolkit | Hip | None:
        return self.toolkit or self.hip

    @property
    def targets(self) -> tuple[Arch | str, ...]:
        """The NVIDIA and AMD targets to build for."""
        return (*self.archs, *self.gfx)

    @property
    def programs(self) -> tuple[Program, ...]:
        return (self.compiler, *([self.gpu_compiler] if self.gpu_compiler else []), *self.tools)

    @property
    def with_downloads(self) -> str:
        labels = " and ".join(download.label for download in self.downloads)
        return f"{self}, after downloading {labels}" if labels else str(self)

    def __str__(self) -> str:
        archs = f" for {', '.join(map(str, self.targets))}" if self.targets else ""
        return ", ".join(map(str, filter(None, (self.compiler, self.gpu_compiler)))) + archs

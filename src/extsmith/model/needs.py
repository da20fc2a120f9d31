"""The tools and versions that building a piece of code needs."""

from __future__ import annotations

from dataclasses import dataclass

from extsmith.model.arch import Arch, ArchSource
from extsmith.model.notes import SupportedGpus
from extsmith.model.version import Version


@dataclass(frozen=True, kw_only=True)
class Needs:
    compiles: bool | None = None  # it has C, C++ or CUDA source
    uses_torch: bool | None = None  # ... that is built against torch
    cuda_toolkit: bool | None = None  # its build can use CUDA's headers or nvcc
    gpu_code: bool | None = None  # it has kernels that its build may compile
    standard: int | None = None  # the C++ standard that it asks for
    archs: tuple[Arch, ...] = ()
    arch_source: ArchSource = "option"
    # From the project's notes: the GPUs to build for in place of those asked for, and all that it supports.
    wanted_archs: tuple[Arch, ...] = ()
    gpus: SupportedGpus | None = None
    build_tools: frozenset[str] = frozenset()  # "cmake", "make"
    includes: frozenset[str] | None = None  # every header that any of its files names, built or not
    # Lower and upper bounds that the source is known to have, by tool: ("cmake", (3, 18)), ("gcc", (8,)).
    at_least: tuple[tuple[str, Version], ...] = ()
    at_most: tuple[tuple[str, Version], ...] = ()

"""The versions of the libraries and tools that a source is mended for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from extsmith.knowledge import api, versions
from extsmith.model.arch import Arch
from extsmith.model.environment import Compiler, Environment, Torch
from extsmith.model.source_scan import BuildConfig
from extsmith.model.toolchain import Toolchain
from extsmith.model.version import Version, below, find_version, version
from extsmith.probe.packages import Installed

Row = Mapping[str, Any]  # of a table in knowledge/data/mends
_NEWEST: Version = (9999,)
_USUAL_ARCH = 800


def arch_numbers(archs: Iterable[Arch]) -> tuple[int, ...]:
    return tuple(sorted({arch.major * 100 + arch.minor * 10 for arch in archs}))


@dataclass(frozen=True, kw_only=True)
class MendTarget:
    """Nothing is mended for a tool whose version is None. A missing NumPy or setuptools counts as the newest."""

    torch: Version | None = None
    cuda: Version | None = None
    gcc: Version | None = None
    python: Version | None = None
    numpy: Version | None = None
    cmake: Version | None = None
    setuptools: Version | None = None
    archs: tuple[int, ...] = ()  # as values of __CUDA_ARCH__
    builds_kernels: bool = True
    rocm: bool = False
    deprecated: bool = False  # also mend what still compiles, with a warning
    # The installed files take precedence over the tables, if they are of the release named above.
    torch_root: Path | None = None
    cuda_include: Path | None = None
    compiler: Path | None = None

    @classmethod
    def of(cls, machine: Environment, toolchain: Toolchain | None = None) -> MendTarget:
        """For the tools of one build, or else for those that suit this machine's torch."""
        torch, installed = machine.torch, Installed(machine.python)
        rocm = bool(torch and torch.variant == "rocm")
        host: Compiler | None
        wanted = torch.cuda if torch else None
        if toolchain:
            host, toolkit, cmake = toolchain.compiler, toolchain.toolkit, toolchain.tool("cmake")
            archs = toolchain.archs
        else:
            usable = (
                candidate
                for candidate in machine.toolkits
                if candidate.version and not candidate.problem and not rocm
            )
            toolkit = next(
                (
                    candidate
                    for candidate in usable
                    if not wanted or (candidate.version or ())[:1] == wanted[:1]
                ),
                None,
            )
            cmake = next(iter(machine.tools_named("cmake")), None)
            archs = tuple(gpu.arch for gpu in machine.gpus if gpu.arch)
            host = next(iter(machine.compilers), None)
        gcc = host.version if host and host.name == "gcc" else None
        return cls(
            torch=torch.version if torch else None,
            cuda=None if rocm else toolkit.version if toolkit else None if toolchain else wanted,
            gcc=gcc or ((host.libstdcxx_release,) if host and host.libstdcxx_release else None),
            python=machine.python.version,
            numpy=find_version(installed.version("numpy") or ""),
            cmake=cmake.version if cmake else None,
            setuptools=find_version(installed.version("setuptools") or ""),
            archs=arch_numbers(archs),
            builds_kernels=bool(toolkit or rocm or not toolchain),
            rocm=rocm,
            torch_root=torch.root if torch else None,
            cuda_include=toolkit.include_dir if toolkit else None,
            compiler=host.path if host else None,
        )

    def build_config(self) -> BuildConfig:
        root = self.torch_root if self.torch_header_text("ATen/ATen.h") is not None else None
        torch = Torch(version=self.torch, variant="rocm" if self.rocm else None, root=root)
        return BuildConfig(torch=torch, python=self.python, cuda=self.cuda)

    def release(self, library: str) -> Version | None:
        found: Version | None = getattr(self, library)
        return found or (_NEWEST if library in ("numpy", "setuptools") else None)

    def reaches(self, library: str, release: str) -> bool:
        used = self.release(library)
        return bool(used and not below(used, version(release)))

    @property
    def device_passes(self) -> tuple[int, ...]:
        return self.archs or (_USUAL_ARCH if not self.cuda or self.cuda >= (11,) else 700,)

    def has_header(self, include: str) -> bool | None:
        lifetime = api.torch_header(include)
        if lifetime and self.torch_header_text(include) is not None:
            return True
        if lifetime:
            return self._present("torch", lifetime)
        return self._present("cuda", api.cuda_header(include))

    def _present(self, library: str, lifetime: api.Lifetime | None) -> bool | None:
        used = self.release(library)
        if not used or not lifetime:
            return None
        if lifetime.removed and not below(used, lifetime.removed):
            return False
        if lifetime.added and below(used, lifetime.added):
            return False
        return lifetime.present_in(used) is not False

    def torch_header_text(self, include: str) -> str | None:
        if not self.torch_root or not self.torch:
            return None
        try:
            stated = re.search(r"__version__\W+([\d.]+)", (self.torch_root / "version.py").read_text())
            if not stated or version(stated[1])[:2] != self.torch[:2]:
                return None
            return (self.torch_root / "include" / include).read_text(errors="replace")
        except OSError:
            return None

    def has_lost(self, row: Row, name: str) -> bool:
        """Whether the API in a row was removed, according to the installed header, the row's `gone`, or the index."""
        library = row.get("library", "torch")
        if self.deprecated and "deprecated" in row and self.reaches(library, row["deprecated"]):
            return True
        if "shown_by" in row and (text := self.torch_header_text(row["shown_by"][0])) is not None:
            return not re.search(row["shown_by"][1], text)
        if "gone" in row:
            return self.reaches(library, row["gone"])
        lifetime = api.torch_name(name) if library == "torch" else api.cuda_name(name)
        used = self.release(library)
        return bool(used and lifetime and lifetime.removed and not below(used, lifetime.removed))


def release_before(library: str, first_without: Version) -> Version:
    """The last release of torch or CUDA that is older than `first_without`."""
    if library == "torch":
        known = [wheels.version[:2] for wheels in versions.all_torch_wheels()]
    else:
        known = [release.version for release in versions.cuda_releases()]
    fallback = (0, 4) if library == "torch" else (first_without[0] - 1,)
    return max((release for release in known if below(release, first_without)), default=fallback)

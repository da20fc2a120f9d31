"""Which versions of each tool fit a torch, a toolkit and a source together.

`install` selects its toolchain by these limits, and `explain` names them in its fixes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from extsmith.knowledge import versions
from extsmith.model.environment import Toolkit, Torch
from extsmith.model.needs import Needs
from extsmith.model.version import Version, below, dotted

BoundOrigin = Literal["source", "torch", "cuda", "standard", "arch"]


class Bound(NamedTuple):
    version: Version
    origin: BoundOrigin  # what requires it
    reason: str  # a whole clause: "torch 2.4.1 needs gcc 9 or later"


@dataclass(frozen=True)
class Limits:
    """Both ends are inclusive: a highest of 11 allows 11.4."""

    lowest: Bound | None = None
    highest: Bound | None = None

    @classmethod
    def tightest(cls, lower: list[Bound], upper: list[Bound]) -> Limits:
        return cls(
            max(lower, key=lambda bound: bound.version, default=None),
            min(upper, key=lambda bound: (*bound.version, float("inf")), default=None),
        )

    def too_old(self, version: Version) -> Bound | None:
        return self.lowest if self.lowest and below(version, self.lowest.version) else None

    def too_new(self, version: Version) -> Bound | None:
        return self.highest if self.highest and below(self.highest.version, version) else None

    def broken_by(self, version: Version) -> Bound | None:
        return self.too_old(version) or self.too_new(version)

    def is_set_by(self, origin: BoundOrigin) -> bool:
        return any(bound and bound.origin == origin for bound in (self.lowest, self.highest))

    @property
    def conflict(self) -> str | None:
        """The two requirements that no version meets at once."""
        if self.lowest and self.highest and below(self.highest.version, self.lowest.version):
            return f"{self.lowest.reason}, but {self.highest.reason}"
        return None


def standard_needed(torch: Torch | None, needs: Needs) -> int | None:
    """The lowest C++ standard with which both torch's headers and the source compile."""
    of_torch = None
    if torch and torch.version:
        of_torch = torch.headers_standard or versions.torch_release(torch.version).standard
    return max(filter(None, (of_torch, needs.standard)), default=None)


def source_bounds(tool: str, needs: Needs, label: str | None = None) -> tuple[list[Bound], list[Bound]]:
    def bounds(pairs: tuple[tuple[str, Version], ...], side: str) -> list[Bound]:
        return [
            Bound(limit, "source", f"the source needs {label or tool} {dotted(limit)} or {side}")
            for name, limit in pairs
            if name == tool
        ]

    return bounds(needs.at_least, "later"), bounds(needs.at_most, "earlier")


def compiler_limits(family: str, torch: Torch | None, toolkit: Toolkit | None, needs: Needs) -> Limits:
    """For the family "gcc" or "clang"."""
    lower, upper = source_bounds(family, needs)

    def require(oldest: Version | None, origin: BoundOrigin, why: str = "") -> None:
        if oldest:
            who = torch if origin == "torch" else "the source"
            lower.append(Bound(oldest, origin, f"{who} needs {family} {dotted(oldest)} or later{why}"))

    if torch and torch.version:
        release = versions.torch_release(torch.version)
        require(release.oldest_gcc if family == "gcc" else release.oldest_clang, "torch")
        passed = torch.passed_standard or release.passed_standard
        require(versions.first_with_standard(family, passed), "torch", f" for -std=c++{passed}")
    if needs.standard:
        first = versions.first_with_standard(family, needs.standard)
        require(first, "source", f" for C++{needs.standard}")
    if toolkit and toolkit.version:
        cuda = f"CUDA {dotted(toolkit.version[:2])}"
        newest = newest_host_compiler(family, toolkit)
        if newest:
            upper.append(Bound((newest,), "cuda", f"{cuda} accepts {family} up to {newest}"))
        if family == "gcc" and torch and torch.version:
            for newest, why in versions.gcc_clashes(torch.version, toolkit.version):
                reason = f"{torch} with {cuda} needs gcc {newest} or earlier: {why}"
                upper.append(Bound((newest,), "cuda", reason))
    return Limits.tightest(lower, upper)


def newest_host_compiler(family: str, toolkit: Toolkit) -> int | None:
    """The limit in the toolkit's own header if that was read, otherwise the one in cuda.toml."""
    known = versions.cuda_release(toolkit.version) if toolkit.version else None
    if family == "gcc":
        return toolkit.newest_gcc or (known.newest_gcc if known else None)
    return toolkit.newest_clang or (known.newest_clang if known else None)


def toolkit_limits(torch: Torch | None, needs: Needs) -> Limits:
    lower, upper = source_bounds("cuda", needs, "CUDA")
    releases = versions.cuda_releases()
    if torch and torch.cuda:
        same_major = Bound(torch.cuda[:1], "torch", f"{torch} needs a CUDA {torch.cuda[0]} toolkit")
        lower.append(same_major)
        upper.append(same_major)
    standard = standard_needed(torch, needs)
    first = versions.first_cuda_with_standard(standard) if standard else None
    if first and first != releases[0].version:
        lower.append(Bound(first, "standard", f"C++{standard} needs CUDA {dotted(first)} or later"))
    for arch in needs.archs:
        name, supporting = f"architecture {replace(arch, ptx=False)}", versions.cudas_for(arch)
        if supporting and supporting[0] != releases[0].version:
            lower.append(Bound(supporting[0], "arch", f"{name} needs CUDA {dotted(supporting[0])} or later"))
        if supporting and supporting[-1] != releases[-1].version:
            upper.append(
                Bound(supporting[-1], "arch", f"{name} was dropped after CUDA {dotted(supporting[-1])}")
            )
    return Limits.tightest(lower, upper)


def cmake_limits(needs: Needs, torch: Torch | None = None, toolkit: Toolkit | None = None) -> Limits:
    lower, upper = source_bounds("cmake", needs, "CMake")
    standard = standard_needed(torch, needs)
    if torch and torch.version:  # TorchConfig.cmake asks for the standard that torch passes
        passed = torch.passed_standard or versions.torch_release(torch.version).passed_standard
        standard = max(standard or 0, passed)
    if standard and (first := versions.first_cmake_with_standard(standard, nvcc=bool(toolkit))):
        compiler = "nvcc" if toolkit else "the compiler"
        lower.append(
            Bound(
                first, "standard", f"asking {compiler} for C++{standard} needs CMake {dotted(first)} or later"
            )
        )
    return Limits.tightest(lower, upper)

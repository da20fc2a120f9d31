"""The version tables of CUDA, torch and the host compilers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from extsmith.knowledge.files import table
from extsmith.model.arch import Arch
from extsmith.model.version import Version, below, version


@dataclass(frozen=True)
class CudaRelease:
    version: Version
    newest_gcc: int
    newest_clang: int
    standard: int
    driver: Version
    archs: tuple[Arch, ...]
    # Both inclusive, as cl.exe numbers itself: 19.39 is _MSC_VER 1939.
    oldest_msvc: Version | None = None
    newest_msvc: Version | None = None


@dataclass(frozen=True)
class TorchRelease:
    since: Version
    standard: int
    passed_standard: int
    oldest_gcc: Version
    oldest_clang: Version


@dataclass(frozen=True)
class TorchWheels:
    """What was published for one minor release, on Linux x86-64."""

    version: Version  # its last patch release
    pythons: tuple[Version, ...]
    cudas: tuple[Version, ...]  # oldest first
    default_cuda: Version  # of the wheel that a plain `pip install` takes
    cxx11_abi: bool  # of that wheel


def _versions(text: str) -> tuple[Version, ...]:
    return tuple(map(version, text.split()))


def _archs(text: str) -> tuple[Arch, ...]:
    return tuple(arch for word in text.split() if (arch := Arch.parse(word)))


@cache
def cuda_releases() -> tuple[CudaRelease, ...]:
    """Oldest first."""
    return tuple(
        CudaRelease(
            version(row["version"]),
            row["gcc"],
            row["clang"],
            row["standard"],
            version(row["driver"]),
            _archs(row["archs"]),
            *_versions(row.get("msvc", "")),
        )
        for row in table("cuda")["release"]
    )


def cuda_release(cuda: Version) -> CudaRelease | None:
    """None for a release that the table does not hold."""
    return next((release for release in cuda_releases() if release.version == cuda[:2]), None)


def default_archs() -> tuple[Arch, ...]:
    return _archs(table("cuda")["default_archs"])


def named_archs() -> dict[str, tuple[Arch, ...]]:
    """By lower-case name, such as "ampere"."""
    return {name: _archs(text) for name, text in table("cuda")["arch_names"].items()}


@cache
def all_torch_wheels() -> tuple[TorchWheels, ...]:
    """One for each minor release, oldest first."""
    return tuple(
        TorchWheels(
            version(row["version"]),
            _versions(row["pythons"]),
            _versions(row["cudas"]),
            version(row["default_cuda"]),
            bool(row["abi"]),
        )
        for row in table("torch")["wheels"]
    )


def torch_wheels(torch: Version) -> TorchWheels | None:
    """None for a release that the table does not hold."""
    return next((wheels for wheels in all_torch_wheels() if wheels.version[:2] == torch[:2]), None)


def torch_wheels_for(python: Version | None = None, cuda: Version | None = None) -> list[TorchWheels]:
    """The releases published for this Python and CUDA, oldest first. A CUDA of (12,) means any 12.x."""
    return [
        wheels
        for wheels in all_torch_wheels()
        if (python is None or python[:2] in wheels.pythons)
        and (cuda is None or any(built[: len(cuda)] == cuda[:2] for built in wheels.cudas))
    ]


def newest_known_torch() -> Version:
    return all_torch_wheels()[-1].version[:2]


def torch_release(torch: Version) -> TorchRelease:
    rows = table("torch")["since"]
    row = next((row for row in reversed(rows) if version(row["version"]) <= torch), rows[0])
    return TorchRelease(
        version(row["version"]), row["standard"], row["passed"], version(row["gcc"]), version(row["clang"])
    )


def gcc_clashes(torch: Version, cuda: Version) -> list[tuple[int, str]]:
    """The newest gcc that this pair works with, and why, where that is stricter than nvcc's own limit."""
    return [
        (row["newest_gcc"], row["reason"])
        for row in table("torch")["clash"]
        if ("torch_before" not in row or below(torch, version(row["torch_before"])))
        and version(row["cuda"][0]) <= cuda[:2] <= version(row["cuda"][1])
    ]


def first_with_standard(family: str, standard: int) -> Version | None:
    first = table("compilers")["standard"].get(family, {}).get(str(standard))
    return version(first) if first else None


def visual_studio(msvc: Version) -> int | None:
    """The year in the name of the Visual Studio that brought this cl.exe."""
    rows = table("compilers")["visual_studio"].items()
    return max((int(year) for year, first in rows if version(first) <= msvc), default=None)


def glibcxx_of_gcc(gcc_major: int) -> Version | None:
    highest = table("compilers")["glibcxx"].get(str(gcc_major))
    return version(highest) if highest else None


def newest_gcc_for_glibcxx(glibcxx: Version) -> int | None:
    """The newest gcc whose output always loads with a libstdc++ that offers `glibcxx`."""
    rows = table("compilers")["glibcxx"].items()
    return max((int(gcc) for gcc, highest in rows if version(highest) <= glibcxx), default=None)

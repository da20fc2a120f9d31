"""The expected time and memory of a build."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Basis = Literal["measured", "note", "model"]


@dataclass(frozen=True, kw_only=True)
class FileCost:
    """One compile, measured or expected."""

    path: str  # from the top of the source tree
    cpu_seconds: float
    memory: int  # the peak in bytes, of all its passes
    archs: int = 0  # how many GPU architectures it is for
    passes: int = 1  # how many of those it compiles at once
    basis: Basis = "measured"

    @property
    def seconds(self) -> float:
        return self.cpu_seconds / self.passes


@dataclass(frozen=True, kw_only=True)
class Estimate:
    files: tuple[FileCost, ...]
    files_known: bool  # False if the build scripts must run to tell which files are compiled
    basis: Basis
    seconds: float
    jobs: int  # how many compiles fit at once
    memory: int  # of those together

    @property
    def cpu_seconds(self) -> float:
        return sum(file.cpu_seconds for file in self.files)

    @property
    def job_memory(self) -> int:
        return max(file.memory for file in self.files)

"""NVIDIA GPU architectures."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

_SPELLING = re.compile(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)([af]?)(\+ptx)?", re.IGNORECASE)
# Jetson's chips share no machine code with other GPUs (DEVICE_REQUIREMENT in torch/cuda/__init__.py).
_JETSON = frozenset({(5, 3), (6, 2), (7, 2), (8, 7), (10, 1)})

# Where the wanted GPU targets come from: --arch, torch's variable, the visible GPUs, or the list of common ones.
# "jit" stands for any of them, in a load to which torch's loader would add the targets itself.
ArchSource = Literal["option", "variable", "machine", "default", "jit"]


@dataclass(frozen=True, order=True)
class Arch:
    """A compute capability. Suffix "a" is for that chip alone, "f" for its family."""

    major: int
    minor: int
    suffix: str = ""
    ptx: bool = False

    @classmethod
    def parse(cls, text: str) -> Arch | None:
        """Reads 8.6, 86, sm_86, compute_86, 9.0a and 8.6+PTX."""
        found = _SPELLING.fullmatch(text)
        if not found:
            return None
        return cls(int(found[1]), int(found[2]), found[3].lower(), bool(found[4]))

    @property
    def capability(self) -> tuple[int, int]:
        return (self.major, self.minor)

    @property
    def code(self) -> str:
        """The spelling that follows sm_ and compute_."""
        return f"{self.major}{self.minor}{self.suffix}"

    def cubin_runs_on(self, gpu: Arch) -> bool:
        if self.suffix == "a" or not _JETSON.isdisjoint((self.capability, gpu.capability)):
            return self.capability == gpu.capability
        return self.major == gpu.major and self.minor <= gpu.minor

    def ptx_runs_on(self, gpu: Arch) -> bool:
        return self.cubin_runs_on(gpu) if self.suffix else self.capability <= gpu.capability

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}{self.suffix}{'+PTX' if self.ptx else ''}"

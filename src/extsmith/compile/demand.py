"""The time and memory that one compile is expected to need."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# A file that includes torch/extension.h peaks near this, under g++ and under nvcc.
BYTES_PER_JOB = 2 << 30
_FILE = "expected.json"  # in the state folder. guest/parallel.py reads it too


class Demand(NamedTuple):
    seconds: float = 0
    memory: int = 0  # the peak of one pass in bytes, or 0 if it is unknown
    is_measured: bool = False  # whether `memory` was measured for this very file
    is_gpu: bool = False
    passes: int = 1  # how many GPU architectures it compiles at once

    def memory_per_pass(self, largest: int, *, any_finished: bool) -> int:
        """`largest` is the largest peak of this kind of compile so far in the build."""
        if self.is_measured:
            return self.memory
        usual = BYTES_PER_JOB if self.is_gpu else BYTES_PER_JOB // 2
        # Every compile looks small in its first seconds, so start cautiously.
        return max(largest, self.memory or (usual if any_finished else 2 * usual))


def write_demands(state: Path, files: dict[str, Demand], other_gpu_files: Demand) -> None:
    """`files` has real paths."""
    (state / _FILE).write_text(json.dumps({"files": files, "gpu": other_gpu_files}))


def demand_of(state: Path, source: str, *, is_gpu: bool) -> Demand:
    with suppress(OSError):
        expected = json.loads((state / _FILE).read_bytes())
        return Demand(*expected["files"].get(source, expected["gpu"] if is_gpu else ()))._replace(
            is_gpu=is_gpu
        )
    return Demand(is_gpu=is_gpu)

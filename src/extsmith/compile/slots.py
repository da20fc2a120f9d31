"""One limit on running compilers, shared by all the ninjas and makes of a build.

A slot is a file lock, so a compiler that dies gives its slot back.
"""

from __future__ import annotations

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from extsmith.probe.resources import usable_memory

# A file that includes torch/extension.h peaks near this, under g++ and under nvcc.
BYTES_PER_JOB = 2 << 30
SLOT_VARIABLE = "EXTSMITH_SLOT"  # the descriptor of a slot that a compile may give back early


def jobs_for(cores: int | None, memory: int | None) -> int:
    return max(1, min(cores or 1, (memory // BYTES_PER_JOB) if memory is not None else cores or 1))


class Slots:
    def __init__(self, folder: Path) -> None:
        self.folder = folder / "slots"
        self._limit_file = folder / "limit"

    def create(self, jobs: int) -> None:
        self.folder.mkdir(parents=True)
        for number in range(jobs):
            (self.folder / str(number)).touch()
        self._limit_file.write_text(str(jobs))

    @property
    def limit(self) -> int:
        return int(self._limit_file.read_text())

    def lower_to(self, jobs: int) -> None:
        with (self.folder.parent / "limit.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            partial = self._limit_file.with_suffix(".new")
            partial.write_text(str(min(jobs, self.limit)))
            partial.replace(self._limit_file)

    @contextmanager
    def taken(self) -> Iterator[int]:
        """Waits for a slot. Yields the limit that held when it was given."""
        slot, limit = self.take()
        with slot:
            yield limit

    def take(self) -> tuple[BinaryIO, int]:
        """The slot, which is held until it is closed, and the limit."""
        with (self.folder.parent / "queue").open("w") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)  # only the first in line polls
            while not (given := self.try_to_take()):
                time.sleep(0.02)
        return given

    def try_to_take(self) -> tuple[BinaryIO, int] | None:
        with (self.folder.parent / "looking").open("w") as looking:
            fcntl.flock(looking, fcntl.LOCK_EX)  # counting briefly locks the free slots too
            return self._try_to_take()

    def _try_to_take(self) -> tuple[BinaryIO, int] | None:
        free, running = [], 0
        for path in self.folder.iterdir():
            slot = path.open("rb")
            try:
                fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
                free.append(slot)
            except BlockingIOError:
                running += 1
                slot.close()
        limit = self.limit
        has_room = running < limit and (not running or _memory_to_spare())
        taken = free.pop() if has_room else None
        for slot in free:
            slot.close()
        return (taken, limit) if taken else None


def _memory_to_spare() -> bool:
    memory = usable_memory()
    return memory is None or memory >= BYTES_PER_JOB // 2

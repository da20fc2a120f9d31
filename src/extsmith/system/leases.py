"""Fills empty files at the moment that a program opens them, with Linux's file leases. See fcntl(2).

The program waits for that, at most 45 seconds. If it has asked not to wait, its attempt fails.
A lease needs an open file, so a process of its own holds them. That process runs this file.
"""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

_POLL_SECONDS = 0.05
_SPARE_DESCRIPTORS = 32
_MAX_FILL_SECONDS = 30
_CHUNK_BYTES = 64 << 20


class Leases:
    def __init__(self, holder: subprocess.Popen[bytes], sources: Mapping[str, str], room: int) -> None:
        assert holder.stdin and holder.stdout
        self._holder, self._answers = holder, holder.stdout
        holder.stdin.write(json.dumps([sources, room]).encode() + b"\n")
        holder.stdin.flush()
        self.held: set[str] = set(json.loads(holder.stdout.readline()))  # some file systems have no leases

    @property
    def is_stuck(self) -> bool:
        """Whether a program waits for a file that will not be filled. End it before the leases are released."""
        return bool(select.select([self._answers], [], [], 0)[0])

    def release(self) -> dict[str, bool]:
        """Each file that a program has tried to open, and whether it was for writing."""
        answer = self._holder.communicate()[0]
        return dict.fromkeys(self.held, False) if self._holder.returncode else dict(json.loads(answer))


@contextmanager
def leased(sources: Mapping[str, str], room: int) -> Iterator[Leases]:
    """`sources` says where each file's content is. At most `room` bytes are copied."""
    from extsmith.system.processes import started  # the holder has only the standard library

    pipe = subprocess.PIPE
    with started([sys.executable, "-I", "-S", Path(__file__)], stdin=pipe, stdout=pipe) as holder:
        yield Leases(holder, sources, room)


def _fill(descriptor: int, source: str, deadline: float) -> None:
    before = os.fstat(descriptor)
    with open(source, "rb") as stream:
        while os.sendfile(descriptor, stream.fileno(), None, _CHUNK_BYTES):
            if time.monotonic() > deadline:
                raise TimeoutError
    os.utime(descriptor, ns=(before.st_atime_ns, before.st_mtime_ns))


def _hold() -> None:
    import fcntl
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGIO, signal.SIGRTMIN, signal.SIGINT})
    sources, room = json.loads(input())
    descriptors, opened = {}, dict[str, bool]()
    for file in list(sources)[: limit - _SPARE_DESCRIPTORS]:
        with suppress(OSError):
            descriptor = os.open(file, os.O_RDWR)
            try:
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGRTMIN)  # this signal says which file it is
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                descriptors[file] = descriptor
            except OSError:
                os.close(descriptor)
    print(json.dumps(list(descriptors)), flush=True)

    files = {descriptor: file for file, descriptor in descriptors.items()}

    def newly_opened(candidates: Iterable[str]) -> list[str]:
        # A lease that is being broken shows the kind that the opener would still allow.
        kinds = {
            file: fcntl.fcntl(descriptors[file], fcntl.F_GETLEASE)
            for file in candidates
            if file not in opened
        }
        found = {file: kind == fcntl.F_UNLCK for file, kind in kinds.items() if kind != fcntl.F_WRLCK}
        opened.update(found)
        return list(found)

    def fill(file: str, deadline: float) -> bool:
        nonlocal room
        room -= os.fstat(descriptors[file]).st_size
        with suppress(OSError):
            if room >= 0:
                _fill(descriptors[file], sources[file], deadline)
                os.close(descriptors[file])
                return True
        return False

    while not select.select([sys.stdin], [], [], 0)[0]:
        if got := signal.sigtimedwait({signal.SIGIO, signal.SIGRTMIN}, _POLL_SECONDS):
            # Python has no si_fd, but si_status is at the same offset. SIGIO means that signals were lost.
            named = files.get(got.si_status) if got.si_signo == signal.SIGRTMIN else None
            deadline = time.monotonic() + _MAX_FILL_SECONDS
            if not all(fill(file, deadline) for file in newly_opened([named] if named else descriptors)):
                print(flush=True)
    newly_opened(descriptors)
    for file in descriptors.keys() - opened:  # one that was linked or moved may now be outside the copy
        if (links := os.fstat(descriptors[file]).st_nlink) > 1 or (links and not os.path.exists(file)):
            fill(file, time.monotonic() + _MAX_FILL_SECONDS)
    print(json.dumps(opened))


if __name__ == "__main__":
    _hold()

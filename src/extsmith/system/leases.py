"""Holds up any program that opens one of some files, with Linux's file leases. See fcntl(2).

The program waits for 45 seconds, or fails at once if it has asked not to wait. So it never sees the content.
A lease needs an open file, so a process of its own holds them. That process runs this file.
"""

from __future__ import annotations

import json
import select
import signal
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_POLL_SECONDS = 0.05
_SPARE_DESCRIPTORS = 32


class Leases:
    def __init__(self, holder: subprocess.Popen[bytes], files: Collection[str]) -> None:
        assert holder.stdin and holder.stdout
        self._holder, self._answers = holder, holder.stdout
        holder.stdin.write(json.dumps(list(files)).encode() + b"\n")
        holder.stdin.flush()
        self.held: set[str] = set(json.loads(holder.stdout.readline()))  # some file systems have no leases

    @property
    def is_any_wanted(self) -> bool:
        return bool(select.select([self._answers], [], [], 0)[0])

    def release(self) -> dict[str, bool]:
        """Each file that a program has tried to open, and whether it was for writing."""
        answer = self._holder.communicate()[0]
        return dict.fromkeys(self.held, False) if self._holder.returncode else dict(json.loads(answer))


@contextmanager
def leased(files: Collection[str]) -> Iterator[Leases]:
    from extsmith.system.processes import started  # the holder has only the standard library

    pipe = subprocess.PIPE
    with started([sys.executable, "-I", "-S", Path(__file__)], stdin=pipe, stdout=pipe) as holder:
        yield Leases(holder, files)


def _hold() -> None:
    import fcntl
    import os
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGIO, signal.SIGINT})
    descriptors = {}
    for file in json.loads(input())[: limit - _SPARE_DESCRIPTORS]:
        with suppress(OSError):
            descriptor = os.open(file, os.O_RDONLY)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            descriptors[file] = descriptor
    print(json.dumps(list(descriptors)), flush=True)
    while not select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
        if signal.sigtimedwait({signal.SIGIO}, 0):
            print(flush=True)
    # A lease that is being broken shows the kind that the opener would still allow.
    kinds = {file: fcntl.fcntl(descriptor, fcntl.F_GETLEASE) for file, descriptor in descriptors.items()}
    print(json.dumps({file: kind == fcntl.F_UNLCK for file, kind in kinds.items() if kind != fcntl.F_WRLCK}))


if __name__ == "__main__":
    _hold()

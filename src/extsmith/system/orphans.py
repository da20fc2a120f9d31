"""Ends all that a child has started, even what has lost its parent.

Process groups do not serve, since ninja gives each compiler its own. So a child gets a mark in a variable, which
its descendants inherit. One that has left the session, as sccache's server does, is meant to stay.
"""

from __future__ import annotations

import atexit
import itertools
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from extsmith.system.watchdog import OWN_MARK, Watchdog

VARIABLE = "EXTSMITH_STARTED_BY"
_MAX_SECONDS = 5  # one that waits for a dead file server cannot be killed
_numbers, _lock = itertools.count(), threading.Lock()
_guards: list[Watchdog] = []
_running: set[str] = set()


def _living() -> Iterator[tuple[int, int, int]]:
    """Each process, with its parent and its session."""
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with suppress(OSError, ValueError):
            state, parent, _, session = (
                Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()[:4]
            )
            if state not in (b"Z", b"X"):
                yield int(name), int(parent), int(session)


def _has_mark(pid: int, mark: str) -> bool:
    with suppress(OSError):
        return f" {mark}".encode() in Path("/proc", str(pid), "environ").read_bytes()
    return False


def end_marked(mark: str, session: int) -> None:
    """With their descendants, which may have dropped the mark. All are stopped first, so that none starts another."""
    sessions, stopped, deadline = {session}, set[int](), time.monotonic() + _MAX_SECONDS
    quiet_rounds = 0
    try:
        while quiet_rounds < 2:  # a process shows no variables while it starts a program
            quiet_rounds += 1
            for pid, parent, its_session in _living():
                if pid not in stopped and (
                    parent in stopped or (its_session in sessions and _has_mark(pid, mark))
                ):
                    stopped.add(pid)
                    sessions.add(its_session)
                    _send(pid, signal.SIGSTOP)
                    quiet_rounds = 0
    finally:
        for pid in stopped:
            _send(pid, signal.SIGKILL)
    while stopped and time.monotonic() < deadline and any(each[0] in stopped for each in _living()):
        time.sleep(0.01)


def _send(pid: int, number: int) -> None:
    with suppress(OSError):
        os.kill(pid, number)


class Family:
    """A child and its descendants."""

    def __init__(self, variables: Mapping[str, str] | None) -> None:
        self.mark = f"{OWN_MARK}{next(_numbers)}."
        inherited = os.environ.get(VARIABLE, "")
        self.variables = {
            **(os.environ if variables is None else variables),
            VARIABLE: f"{inherited} {self.mark}",
        }

    def end(self) -> None:
        if sys.platform == "linux":
            end_marked(self.mark, os.getsid(0))


@contextmanager
def family(variables: Mapping[str, str] | None) -> Iterator[Family]:
    """For a child to be started with its `variables`. It is ended by an exception, and if this process is killed."""
    new = Family(variables)
    with _lock:
        if not _guards and sys.platform == "linux":
            _guards.append(Watchdog())
            atexit.register(dismiss_watchdog)
    _running.add(new.mark)
    try:
        yield new
    except BaseException:
        new.end()
        _running.discard(new.mark)  # not after a second Ctrl-C, which leaves the rest to the guard
        raise
    _running.discard(new.mark)


def dismiss_watchdog() -> None:
    if _guards and not _running:
        _guards.pop().dismiss()

"""Distinguishes a signal sent to the whole job from one sent only to this process."""

from __future__ import annotations

import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

_DELIVERY_SECONDS = 0.1  # a scheduler signals a job's processes one after another


class SignalMonitor:
    """An idle child that blocks the signals, so that the kernel shows which of them it was sent."""

    def __init__(self, signals: Iterable[int]) -> None:
        self._signals = set(signals)
        self._process = self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, self._signals)
        try:
            idle = [sys.executable, "-I", "-S", "-c", "import os; os.read(0, 1)"]
            return subprocess.Popen(
                idle, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def also_received(self, received: set[int]) -> set[int]:
        """The signals that the idle child also got. They are then cleared."""
        time.sleep(_DELIVERY_SECONDS)
        try:
            pending = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{self._process.pid}/status").read_text())
        except OSError:
            return set()
        seen = {number for number in received if pending and int(pending[1], 16) >> (number - 1) & 1}
        if seen:
            self.close()
            self._process = self._start()
        return seen

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

"""Progress on standard error: one live line on a terminal, plain lines elsewhere."""

from __future__ import annotations

import os
import shutil
import sys
import threading
import time
from pathlib import Path

from extsmith.report.console import safe_to_show, write
from extsmith.report.interactive import in_notebook, is_interactive
from extsmith.report.masking import mask_log

_CLEAR_LINE = "\r\x1b[K"
_PLAIN_COUNT_SECONDS = 10


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{int(seconds // 60)} min {int(seconds % 60):02d} s"


class Progress:
    """Use it as a context manager, which keeps the live line ticking and clears it at the end."""

    def __init__(self, *, quiet: bool = False, verbose: bool = False, silent: bool = False) -> None:
        """`quiet` prints only warnings. `silent` prints nothing, but still collects notes and warnings."""
        self.quiet = quiet or silent
        self._silent = silent
        self.verbose = verbose
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.logs: set[Path] = set()  # masked once more at the end, for secrets that were found late
        self.unmasked_lines: dict[str, str] = {}  # the real text of each masked log line, for diagnosis
        redraws = sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not in_notebook()
        self._live = redraws and not self.quiet and not verbose
        self._started = self._counted_at = time.monotonic()
        self._stage = self._count = ""
        self._lock = threading.RLock()
        self._ended = threading.Event()

    def __enter__(self) -> Progress:
        if self._live:
            threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._ended.set()
            for log in self.logs:
                mask_log(log)
            self.stage("")

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def stage(self, text: str) -> None:
        with self._lock:
            changed, self._stage, self._count = text != self._stage, text, ""
            if self._live:
                self._draw()
            elif text and changed and not self.quiet:
                self._print(self._status())

    def count(self, done: int, total: int | None) -> None:
        most = max(done, total or 0)
        count = (f"{done} of " if most == total else "") + f"{most} file{'s' * (most != 1)}"
        with self._lock:
            changed, self._count = count != self._count, count
            due = done == total or time.monotonic() - self._counted_at >= _PLAIN_COUNT_SECONDS
            if changed and due and not self._live and not self.quiet:
                self._counted_at = time.monotonic()
                self._print(self._status())

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            if not self.quiet:
                self._print(f"note: {text}")

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            if not self._silent:
                self._print(f"warning: {text}")

    def echo(self, output: str) -> None:
        """A tool's own output, shown with -v. Give it whole lines, or a secret may be split and go unmasked."""
        if self.verbose and output:
            write(sys.stderr, safe_to_show(output.replace("\r", "")))

    def confirm(self, question: str) -> bool:
        """Returns True without asking if the session is not interactive."""
        if not is_interactive():
            return True
        with self._lock:
            write(sys.stderr, f"{_CLEAR_LINE if self._live else ''}{safe_to_show(question)} [Y/n] ")
            answer = sys.stdin.readline()
        return bool(answer) and answer.strip().lower() in ("", "y", "yes")

    def _status(self) -> str:
        return f"[{duration(self.elapsed)}] {self._stage}" + (f": {self._count}" if self._count else "")

    def _print(self, line: str) -> None:
        with self._lock:
            write(sys.stderr, (_CLEAR_LINE if self._live else "") + safe_to_show(line) + "\n")
            if self._live:
                self._draw()

    def _draw(self) -> None:
        line = safe_to_show(self._status()).replace("\n", " ") if self._stage else ""
        write(sys.stderr, _CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1])

    def _tick(self) -> None:
        while not self._ended.wait(0.2):
            with self._lock:
                if self._stage:
                    self._draw()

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
_MAX_SILENT_SECONDS = 55


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{int(seconds // 60)} min {int(seconds % 60):02d} s"


def rough_duration(seconds: float) -> str:
    """For an estimate, which should not look exact."""
    if seconds < 57:
        return f"{max(1, round(seconds / 5)) * 5} s"
    minutes = round(seconds / 60) if seconds < 1800 else round(seconds / 300) * 5
    return f"{minutes} min" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02d} min"


class Progress:
    """Use it as a context manager, which keeps the status up to date and clears it at the end."""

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
        self._started = self._shown_at = time.monotonic()
        self._stage = self._count = self._shown_count = self._outlook = ""
        self._announced: set[str] = set()
        self._lock = threading.RLock()
        self._ended = threading.Event()

    def __enter__(self) -> Progress:
        if not self.quiet:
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
            if self._count != self._shown_count:
                self._outlook = ""
                self._print_status()
            changed, self._stage = text != self._stage, text
            self._count = self._shown_count = self._outlook = ""
            if self._live:
                self._draw()
            elif text and changed:
                self._print_status()

    def count(self, done: int, total: int | None, outlook: str = "") -> None:
        """`outlook` says what is left. Without a terminal, a new count is printed within ten seconds."""
        most = max(done, total or 0)
        with self._lock:
            self._count = (f"{done} of " if most == total else "") + f"{most} file{'s' * (most != 1)}"
            self._outlook = outlook
            if done == total and self._count != self._shown_count:
                self._print_status()

    def announce(self, text: str) -> None:
        """Like `note`, for what the JSON report has in keys of its own."""
        if text not in self._announced and not self.quiet:
            self._announced.add(text)
            self._print(text)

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
        details = ", ".join(filter(None, (self._count, self._outlook)))
        return f"[{duration(self.elapsed)}] {self._stage}" + (f": {details}" if details else "")

    def _print_status(self) -> None:
        self._shown_at, self._shown_count = time.monotonic(), self._count
        if not self._live and not self.quiet:
            self._print(self._status())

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
                wait = _MAX_SILENT_SECONDS if self._count == self._shown_count else _PLAIN_COUNT_SECONDS
                if self._stage and self._live:
                    self._draw()
                elif self._stage and time.monotonic() - self._shown_at >= wait:
                    self._print_status()

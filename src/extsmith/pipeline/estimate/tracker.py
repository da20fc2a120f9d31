"""Follows a running build: counts its files, remembers what they cost, and says what is left."""

from __future__ import annotations

import os
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from extsmith.model.estimate import FileCost
from extsmith.pipeline.build_log import CompileCounter
from extsmith.pipeline.estimate.estimator import Estimator, correction
from extsmith.report.progress import Progress, rough_duration

_SAVE_SECONDS = 10  # so that a killed build loses little
_OVERDUE_SHARE = 0.25  # a file that has passed its estimate is given this much more of its time so far


class BuildTracker(CompileCounter):
    def __init__(self, state: Path, progress: Progress, estimator: Estimator, top: Path) -> None:
        super().__init__(state, progress)
        self._estimator = estimator
        self._top = os.path.realpath(top)
        self._files = estimator.estimate.files if estimator.estimate else ()
        self._expected = {file.path: file for file in self._files}
        self._running: dict[str, list[float]] = {}  # when each compile of a file started
        self._done: list[str] = []
        self._unsaved: list[FileCost] = []
        self._real_seconds = self._expected_seconds = self._saved_at = self._outlook_at = 0.0
        self._last_outlook = ""

    def save(self, *, is_complete: bool = False) -> None:
        if self._unsaved or (is_complete and self._done):
            self._estimator.history.save(self._unsaved, self._done if is_complete else None)
        self._unsaved, self._saved_at = [], time.monotonic()

    def _handle(self, event: dict[str, Any]) -> None:
        super()._handle(event)
        now, self._outlook_at = time.monotonic(), 0
        if "started" in event:
            self._running.setdefault(self._relative(event["started"]), []).append(now)
        elif "path" in event:
            self._done.append(self._relative(event["path"]))
        elif "ended" in event and (starts := self._running.get(path := self._relative(event["ended"]))):
            seconds = now - starts.pop(0)
            if cost := event.get("cost"):
                self._unsaved.append(FileCost(path=path, **cost))
            if "cost" in event and path in self._expected:
                self._real_seconds += seconds
                self._expected_seconds += self._expected[path].seconds
        if self._unsaved and now - self._saved_at > _SAVE_SECONDS:
            self.save()

    def _relative(self, path: str) -> str:
        return os.path.relpath(path, self._top)

    def _outlook(self) -> str:
        now = time.monotonic()
        if now - self._outlook_at > 1:
            running = [(path, now - start) for path, starts in self._running.items() for start in starts]
            left = self._seconds_left(running) if running or self.compiled < self.planned else None
            parts = [f"{self.reused} reused"] if self.reused else []
            parts += [f"about {rough_duration(left)} left"] if left else []
            if running:
                path, _ = max(running, key=lambda compile_: compile_[1])
                more = f" and {len(running) - 1} more" if len(running) > 1 else ""
                parts.append(f"waiting for {os.path.basename(path)}{more}")
            self._last_outlook, self._outlook_at = ", ".join(parts), now
        return self._last_outlook

    def _seconds_left(self, running: list[tuple[str, float]]) -> float | None:
        if not self._files:
            return None
        real, expected = self._real_seconds, self._expected_seconds
        for path, elapsed in running:  # a file that is overdue already shows that the estimate was low
            if (file := self._expected.get(path)) and elapsed > file.seconds * correction(
                real, expected, self._files
            ):
                real, expected = real + elapsed, expected + file.seconds
        ratio = correction(real, expected, self._files)
        typical = sorted(self._files, key=lambda file: file.seconds)[len(self._files) // 2]
        begun = Counter([*self._done, *(path for path, _ in running)])
        waiting = [
            self._expected[path] for path in (Counter(file.path for file in self._files) - begun).elements()
        ]
        # The build's own count is exact, but covers only the extensions that it has reached.
        unstarted = max(0, self.planned - self.compiled - len(running))
        is_known = self._estimator.estimate and self._estimator.estimate.files_known
        if self.planned and (unstarted > len(waiting) or not is_known):
            waiting = (waiting + [typical] * unstarted)[:unstarted]
        left = [replace(file, cpu_seconds=file.cpu_seconds * ratio) for file in waiting]
        for path, elapsed in running:
            file = self._expected.get(path, typical)
            seconds = max(file.seconds * ratio - elapsed, elapsed * _OVERDUE_SHARE)
            left.append(replace(file, cpu_seconds=seconds * file.passes))
        capacity = self._estimator.capacity
        # The ratio is of elapsed time, so it already includes any competition for the cores.
        cores = (
            max(capacity.cores, sum(file.passes for file in left[-len(running) :]))
            if running
            else capacity.cores
        )
        return replace(capacity, cores=cores).seconds_for(left)

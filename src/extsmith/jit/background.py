"""Prebuilds what compiles have requested, on spare cores, for as long as the user's program runs.

A request and its finished parts stay in the cache. So a short script that is run again and again gets there too.
"""

from __future__ import annotations

import os
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from extsmith.compile.fast.eviction import latest_first
from extsmith.compile.fast.launch import launched
from extsmith.compile.fast.settings import REQUEST_PREFIX
from extsmith.system.cache import Cache
from extsmith.system.locks import try_lock

_POLL_SECONDS = 0.05
# A precompiled header cannot be built in parts, so it is not begun in a script that is about to end.
_PCH_DELAY_SECONDS = 3
# How the requests' names begin, the quickest first.
_QUICK_KINDS: tuple[str, ...] = ("prefix", "object")
_SLOW_KINDS: tuple[str, ...] = ("inline", "pch")
_MAX_QUICK_THREADS = 3  # a CUDA load can lack three prefixes, and each takes about as long as the load


class BackgroundWork:
    def __init__(self) -> None:
        # One for each thread. A `join` that a signal interrupts can mark a running thread as ended.
        self._ended: list[threading.Event] = []
        self._load_is_over, self._must_stop = threading.Event(), threading.Event()
        self._taken: set[Path] = set()  # the requests that are being fulfilled

    def start(self, cache_folder: Path, entries: list[str], spare_jobs: int, sources: int) -> None:
        """`entries` are the fast compile's, in the cache. Each thread runs one compiler at a time.

        To stay within the memory of torch's loader, only one slow compiler runs beside the load, and afterwards at
        most one for each source.
        """
        threads = [
            (_QUICK_KINDS + _SLOW_KINDS, not spare_jobs)
        ]  # its kinds, and whether it waits for the load
        if spare_jobs > 1:
            threads = [(_QUICK_KINDS, False)] * min(spare_jobs - 1, _MAX_QUICK_THREADS)
            threads += [(_SLOW_KINDS, False), *[(_SLOW_KINDS, True)] * (sources > 1)]
        for kinds, waits in threads:
            ended = threading.Event()
            threading.Thread(target=self._serve, args=(cache_folder, entries, kinds, waits, ended)).start()
            self._ended.append(ended)

    def outlasts_the_load(self) -> bool:
        """Call this when the load is over."""
        self._load_is_over.set()
        while not all(ended.is_set() for ended in self._ended):
            if self._taken:
                return True
            time.sleep(0.001)
        return False

    def wait(self) -> None:
        for ended in self._ended:
            ended.wait()

    def close(self) -> None:
        self._must_stop.set()
        self._load_is_over.set()
        self.wait()

    def _serve(
        self,
        cache_folder: Path,
        entries: list[str],
        kinds: tuple[str, ...],
        waits: bool,
        ended: threading.Event,
    ) -> None:
        tried: set[Path] = set()
        with suppress(OSError), ExitStack() as stack:
            stack.callback(ended.set)
            cache = stack.enter_context(closing(Cache(cache_folder)))
            folders = [cache.use("fast", entry) for entry in entries]
            if waits:
                self._load_is_over.wait()
            while not self._must_stop.is_set():
                was_over = self._load_is_over.is_set()
                requests = (
                    path
                    for kind in kinds
                    if was_over or kind != "pch"
                    for folder in folders
                    for path in latest_first(folder, f"{REQUEST_PREFIX}{kind}-*")
                    if path not in tried
                )
                if taken := next((path for path in requests if self._fulfil(path)), None):
                    tried.add(taken)
                elif was_over:
                    return
                else:
                    self._load_is_over.wait(_POLL_SECONDS)

    def _fulfil(self, request: Path) -> bool:
        """False if another process or thread has taken the request."""
        lock_file = request.with_name(f"lock-{request.name}")
        if (lock := try_lock(lock_file)) is None:
            return False
        self._taken.add(request)
        try:
            delay = _PCH_DELAY_SECONDS if request.name.startswith(f"{REQUEST_PREFIX}pch") else 0
            if request.exists() and not self._must_stop.wait(delay):
                with launched("background", request) as process:
                    while process.poll() is None and not self._must_stop.wait(_POLL_SECONDS):
                        pass
            lock_file.unlink()
        finally:
            self._taken.discard(request)
            os.close(lock)
        return True

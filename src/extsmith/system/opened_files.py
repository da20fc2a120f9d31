"""Notices which files any program opens in some folders, with Linux's inotify."""

from __future__ import annotations

import os
import struct
import threading
from collections.abc import Collection
from contextlib import suppress

from extsmith.system import host

_IN_OPEN, _IN_Q_OVERFLOW = 0x20, 0x4000  # from inotify(7)
_EVENT = struct.Struct("iIII")


class OpenedFiles:
    """What is opened inside a `with` block. The attribute `folders` has those that can be watched."""

    def __init__(self, folders: Collection[str]) -> None:
        self.folders: set[str] = set()
        self._watches: dict[int, str] = {}
        self._opened: set[str] = set()
        self._has_lost_events = False
        self._descriptor = -1
        self._done, self._reader = threading.Event(), threading.Thread(target=self._read_until_done)
        if folders and host.NAME == "linux":
            self._watch(folders)

    def _watch(self, folders: Collection[str]) -> None:
        import ctypes  # slow to import

        libc = ctypes.CDLL(None)
        self._descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        for folder in folders:
            watch = libc.inotify_add_watch(self._descriptor, os.fsencode(folder), _IN_OPEN)
            if watch < 0:  # the user has reached a limit
                return
            self._watches[watch] = folder
            # Some file systems and sandboxes accept a watch, and then report nothing.
            os.close(os.open(folder, os.O_RDONLY))
            self._read()
            if os.path.join(folder, "") in self._opened:
                self.folders.add(folder)

    def __enter__(self) -> None:
        self._read()
        self._opened.clear()
        self._has_lost_events = False
        self._reader.start()

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._reader.join()
        self._read()
        if self._descriptor >= 0:
            os.close(self._descriptor)

    def may_include(self, file: str) -> bool:
        return self._has_lost_events or file in self._opened

    def _read_until_done(self) -> None:
        while not self._done.wait(0.05):  # the kernel keeps only 16,384 events
            self._read()

    def _read(self) -> None:
        with suppress(BlockingIOError):
            while self._watches and (events := os.read(self._descriptor, 1 << 16)):
                self._add(events)

    def _add(self, events: bytes) -> None:
        end = 0
        while end < len(events):
            watch, mask, _, size = _EVENT.unpack_from(events, end)
            end += _EVENT.size + size
            if mask & _IN_Q_OVERFLOW:
                self._has_lost_events = True
            else:
                name = os.fsdecode(events[end - size : end].rstrip(b"\0"))
                self._opened.add(os.path.join(self._watches[watch], name))

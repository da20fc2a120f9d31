"""The cache folder: its areas, and the locks that let builds and pruning run side by side.

The locks are flock(2) locks, which can be shared and which the kernel drops when their holder dies.
"""

from __future__ import annotations

import itertools
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from extsmith.guest.jit.trust import is_open_to_others
from extsmith.store import limit
from extsmith.store.files import partial_prefix, remove, size_of

CACHE_FORMAT = 1
AREAS = {
    "tools": "downloaded compilers, toolkits and build tools",
    "packages": "the conda packages that those were made from",
    "kits": "compiler shims and toolkit views, one for each toolchain",
    "downloads": "source archives",
    "objects": "compiled object files",
    "fast": "what the fast compile has learnt about headers and files",
    "wheels": "finished wheels",
    "jit": "what load and load_inline have built",
    "editable": "build folders of editable installs",
    "environments": "Pythons and torches that `build --python --torch` has made",
    "work": "folders of running builds",
    "logs": "build logs",
}
_DAY = 24 * 3600


@dataclass(frozen=True)
class Usage:
    entries: int
    size: int


@dataclass(frozen=True)
class Removal:
    entries: int
    size: int
    in_use: int


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.root = folder / f"v{CACHE_FORMAT}"
        self._held: dict[Path, int] = {}
        self._limit = limit.size_limit()

    def entries(self, area: str) -> list[Path]:
        folder = self.root / area
        return sorted(folder.iterdir()) if folder.is_dir() else []

    def use(self, area: str, name: str) -> Path:
        """The path of an entry, which is safe from pruning until this process ends or calls `close`."""
        entry = self.root / area / name
        if entry not in self._held:
            self._make_area(area)
            self._held[entry] = _lock(self._lock_file(entry, "use"), shared=True)
            with suppress(OSError):
                os.utime(entry)
        return entry

    def close(self) -> None:
        with suppress(OSError):
            if self._held and self._limit and limit.is_time_to_measure(self.root, self._limit):
                self.discard(limit.excess_entries(self.root, self._limit))
        while self._held:
            os.close(self._held.popitem()[1])

    @contextmanager
    def writing(self, entry: Path, waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Makes this process the only writer of an entry. `waiting` is called if another one is first."""
        file = self._lock_file(entry, "write")
        if (descriptor := _try_lock(file)) is None:
            waiting()
            descriptor = _lock(file)
        try:
            yield
        finally:
            os.close(descriptor)

    @contextmanager
    def work_folder(self) -> Iterator[Path]:
        """An empty private folder. Its name repeats from build to build, which object caches like."""
        for number in itertools.count():
            folder = self.root / "work" / str(number)
            if (descriptor := _try_lock(self._lock_file(folder, "use"))) is not None:
                break
        assert descriptor is not None
        try:
            remove(folder)  # what a killed build left
            folder.mkdir(parents=True, mode=0o700)
            yield folder
        finally:
            with suppress(OSError):
                remove(folder)
            os.close(descriptor)

    def usage(self) -> dict[str, Usage]:
        seen: set[tuple[int, int]] = set()
        return {area: Usage(len(self.entries(area)), size_of(self.root / area, seen)) for area in AREAS}

    def prune(self, areas: list[str], unused_days: float, *, dry_run: bool = False) -> Removal:
        """Removes the entries not used for that long, but none that a running command holds."""
        cutoff = time.time() - unused_days * _DAY
        due = [entry for area in areas for entry in self.entries(area) if _is_due(entry, cutoff)]
        return self.discard(due, dry_run=dry_run)

    def discard(self, entries: Iterable[Path], *, dry_run: bool = False) -> Removal:
        seen: set[tuple[int, int]] = set()
        removed = size = in_use = 0
        for entry in entries:
            if (descriptor := _try_lock(self._lock_file(entry, "use"))) is None:
                in_use += 1
                continue
            try:
                removed, size = removed + 1, size + size_of(entry, seen)
                if not dry_run:
                    # Renamed first, so that an interrupted removal leaves no half of an entry.
                    with suppress(FileNotFoundError):
                        remove(entry.replace(entry.with_name(f"{partial_prefix()}{removed}")))
            finally:
                os.close(descriptor)
        if not dry_run:
            self._discard_idle_locks()
        return Removal(removed, size, in_use)

    def _discard_idle_locks(self) -> None:
        for file in self.entries("locks"):
            with suppress(OSError):
                if (descriptor := _try_lock(file)) is not None:
                    try:
                        file.unlink()
                    finally:
                        os.close(descriptor)

    def _lock_file(self, entry: Path, purpose: str) -> Path:
        return self._make_area("locks") / f"{entry.parent.name}-{entry.name}.{purpose}"

    def _make_area(self, area: str) -> Path:
        if not self.root.is_dir():
            self.root.mkdir(parents=True, exist_ok=True)
            if is_open_to_others(str(self.root)):  # by the umask
                with suppress(OSError):
                    self.root.chmod(0o700)
        (self.root / area).mkdir(exist_ok=True)
        return self.root / area


def _is_due(entry: Path, cutoff: float) -> bool:
    if writer := re.match(r"\.partial-(\d+)-", entry.name):
        return not os.path.exists(f"/proc/{writer[1]}")
    try:
        return entry.parent.name == "work" or entry.lstat().st_mtime <= cutoff
    except FileNotFoundError:
        return False


def _lock(file: Path, *, shared: bool = False, wait: bool = True) -> int:
    """Returns the descriptor that holds the lock."""
    while True:
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        if sys.platform == "win32":  # only `check` runs there, and its downloads appear whole
            return descriptor
        import fcntl

        try:
            fcntl.flock(
                descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
            )
            # Pruning may have removed the file meanwhile, and then its lock keeps nobody out.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), os.stat(file)):
                    return descriptor
        except BaseException as error:
            os.close(descriptor)
            if isinstance(error, OSError):
                error.filename = str(file)
            raise
        os.close(descriptor)


def _try_lock(file: Path) -> int | None:
    try:
        return _lock(file, wait=False)
    except BlockingIOError:
        return None

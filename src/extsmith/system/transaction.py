"""Transactions: changes to the user's files that are made completely or not at all."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from extsmith.guest.journal import Journal
from extsmith.system import host
from extsmith.system.disk_space import NO_LOCKS
from extsmith.system.locks import wait_for_lock
from extsmith.system.watchdog import Watchdog


@dataclass(frozen=True)
class Transaction:
    journal: Path
    locks: tuple[int, ...]  # a child process inherits these, so that no rollback starts while it runs

    def note(self, *paths: Path, in_place: bool = False) -> None:
        """Records the paths in the journal. Call it just before changing them."""
        Journal(str(self.journal)).note(*map(str, paths), in_place=in_place)

    def note_created(self, *paths: Path) -> None:
        Journal(str(self.journal)).note_created(*map(str, paths))


_OPEN: dict[Path, Transaction] = {}  # in this process, by journal


@contextmanager
def _exclusive(journal: Path, waiting: Callable[[], None]) -> Iterator[tuple[int, ...]]:
    file, descriptor = journal.with_name(f"{journal.name}.lock"), None
    try:
        descriptor = wait_for_lock(file, waiting)
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
    try:
        yield () if descriptor is None else (descriptor,)
    finally:
        if descriptor is None:
            file.unlink(missing_ok=True)
        else:
            host.remove_lock(file, descriptor)


def _roll_back_if_unfinished(journal: Path) -> bool:
    if not os.path.lexists(journal):
        return False
    unfinished = Journal(str(journal))
    if unfinished.is_overtaken():
        unfinished.close()
        return False
    unfinished.take_back()
    return True


def roll_back_unfinished(journal: Path, waiting: Callable[[], None] = lambda: None) -> bool:
    """Rolls back what a killed process left half done. Returns whether there was anything."""
    if journal in _OPEN:
        return False
    with _exclusive(journal, waiting):
        return _roll_back_if_unfinished(journal)


@contextmanager
def all_or_nothing(journal: Path, waiting: Callable[[], None] = lambda: None) -> Iterator[Transaction]:
    """Rolls back on an exception. After a kill, the watchdog or the next transaction does.

    Inside a transaction with the same journal, it joins that one.
    """
    if journal in _OPEN:
        yield _OPEN[journal]
        return
    journal.parent.mkdir(parents=True, exist_ok=True)
    watchdog = Watchdog(roll_back_unfinished, journal, detached=True)
    try:
        with _exclusive(journal, waiting) as locks:
            _roll_back_if_unfinished(journal)
            _OPEN[journal] = Transaction(journal, locks)
            try:
                yield _OPEN[journal]
            except BaseException:
                Journal(str(journal)).take_back()
                raise
            finally:
                del _OPEN[journal]
            Journal(str(journal)).close()
    finally:
        if not os.path.lexists(journal):
            watchdog.dismiss()

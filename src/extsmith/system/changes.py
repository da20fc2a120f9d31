"""Changes to the user's files that are made whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from extsmith.guest.journal import Journal
from extsmith.system.locks import locked
from extsmith.system.room import NO_LOCKS
from extsmith.system.watchdog import Watchdog


@dataclass(frozen=True)
class Transaction:
    journal: Path
    locks: tuple[
        int, ...
    ]  # a child that takes part inherits these, so that nothing is taken back while it lives

    def note(self, *paths: Path, in_place: bool = False) -> None:
        """Call it just before changing them."""
        Journal(str(self.journal)).note(*map(str, paths), in_place=in_place)


@contextmanager
def _alone(journal: Path, waiting: Callable[[], None]) -> Iterator[tuple[int, ...]]:
    file, locks = journal.with_name(f"{journal.name}.lock"), []
    with ExitStack() as stack:
        try:
            locks.append(stack.enter_context(locked(file, waiting)))
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
        stack.callback(file.unlink, missing_ok=True)
        yield tuple(locks)


def _take_back_left(journal: Path) -> bool:
    if not os.path.lexists(journal):
        return False
    left = Journal(str(journal))
    if left.is_overtaken():
        left.close()
        return False
    left.take_back()
    return True


def take_back_unfinished(journal: Path, waiting: Callable[[], None] = lambda: None) -> bool:
    """Whether a process that is dead had left a change half made."""
    with _alone(journal, waiting):
        return _take_back_left(journal)


@contextmanager
def all_or_nothing(journal: Path, waiting: Callable[[], None] = lambda: None) -> Iterator[Transaction]:
    """What was noted is taken back: here after an exception, by a guard after a kill, or else the next time."""
    journal.parent.mkdir(parents=True, exist_ok=True)
    guard = Watchdog("take-back", journal, detached=True)
    try:
        with _alone(journal, waiting) as locks:
            _take_back_left(journal)
            try:
                yield Transaction(journal, locks)
            except BaseException:
                Journal(str(journal)).take_back()
                raise
            Journal(str(journal)).close()
    finally:
        if not os.path.lexists(journal):
            guard.dismiss()

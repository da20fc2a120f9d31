"""Where the interpreter is in a script, and whether the real run is certain to get there."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Stretch:
    """A function, a loop or a `try`, which the real run may have left early."""

    catches: bool = False
    may_have_left: bool = False


class ControlFlow:
    def __init__(self) -> None:
        self.where = ("setup.py", 1)
        self.call: ast.Call | None = None
        self._stretches: list[Stretch] = []

    @property
    def in_doubt(self) -> bool:
        return any(stretch.may_have_left for stretch in self._stretches)

    @contextmanager
    def within(self, stretch: Stretch) -> Iterator[Stretch]:
        self._stretches.append(stretch)
        try:
            yield stretch
        finally:
            self._stretches.pop()

    @contextmanager
    def doubting(self, doubt: bool = True) -> Iterator[None]:
        with self.within(Stretch(may_have_left=doubt)):
            yield

    def risk(self) -> None:
        """Something happened that may raise. Outside a `try` that would end the build, and so does not count."""
        for stretch in self._stretches:
            stretch.may_have_left |= stretch.catches

"""Where the interpreter is in a script, and whether the real run is certain to get there."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Region:
    """A function, a loop or a `try`, which the real run may have exited early."""

    catches: bool = False
    may_have_exited: bool = False


class ControlFlow:
    def __init__(self) -> None:
        self.where = ("setup.py", 1)
        self.call: ast.Call | None = None
        self._regions: list[Region] = []

    @property
    def is_uncertain(self) -> bool:
        return any(region.may_have_exited for region in self._regions)

    @contextmanager
    def within(self, region: Region) -> Iterator[Region]:
        self._regions.append(region)
        try:
            yield region
        finally:
            self._regions.pop()

    @contextmanager
    def uncertain(self, is_uncertain: bool = True) -> Iterator[None]:
        with self.within(Region(may_have_exited=is_uncertain)):
            yield

    def may_raise(self) -> None:
        """Records an operation that may raise. It matters only within a `try`: elsewhere the build would end."""
        for region in self._regions:
            region.may_have_exited |= region.catches

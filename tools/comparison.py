"""The report of the check_* scripts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Comparison(NamedTuple):
    what: str
    listed: object
    real: object


def report(comparisons: Sequence[Comparison]) -> int:
    """Returns the exit status."""
    wrong = [comparison for comparison in comparisons if comparison.listed != comparison.real]
    for what, listed, real in wrong:
        print(f"{what}: extsmith has {listed}, the package {real}")
    print(f"{len(comparisons)} values compared, {len(wrong)} differ")
    return 1 if wrong or not comparisons else 0

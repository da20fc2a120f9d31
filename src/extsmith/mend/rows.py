"""Expands the rows of the mend tables that stand for several."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from extsmith.mend.target import Row


def _filled(value: Any, words: Mapping[str, str]) -> Any:
    if isinstance(value, list):
        return [_filled(item, words) for item in value]
    return re.sub(r"@(\w)", lambda found: words[found[1]], value) if isinstance(value, str) else value


def expanded(rows: Iterable[Row]) -> Iterator[Row]:
    """`each` is a list of settings for the @x blanks, or a table of lists whose every combination is one."""
    for row in rows:
        each = row.get("each", [{}])
        if isinstance(each, dict):
            each = [dict(zip(each, words, strict=True)) for words in itertools.product(*each.values())]
        for words in each:
            yield {key: _filled(value, words) for key, value in row.items() if key != "each"}

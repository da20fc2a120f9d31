"""Checks the rows of the mend tables, and expands those that stand for several."""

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


def expanded(rows: Iterable[Row], keys: str) -> Iterator[Row]:
    """`keys` are those that a row may have besides `each`, which rewrites.toml explains."""
    for row in rows:
        if unknown := row.keys() - {"each", *keys.split()}:
            raise ValueError(f"unknown key {min(unknown)!r} in the mend row {dict(row)}")
        each = row.get("each", [{}])
        if isinstance(each, dict):
            each = [dict(zip(each, words, strict=True)) for words in itertools.product(*each.values())]
        for words in each:
            yield {key: _filled(value, words) for key, value in row.items() if key != "each"}

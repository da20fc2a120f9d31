"""The fixes that apply only when a log shows more than its cause, such as the package or a wheel's name."""

from __future__ import annotations

from collections.abc import Container, Iterator

from extsmith.knowledge.causes import FixTemplate
from extsmith.knowledge.files import table


def specific_advice(code: str, known: Container[str]) -> Iterator[FixTemplate]:
    """`known` are the names of the log's traits and of the placeholders that have a value."""
    data = table("fixes")
    for row in data["fix"]:
        fields = dict(row)
        codes, when, not_when = (fields.pop(key, ()) for key in ("codes", "when", "not_when"))
        if (
            any(code in data["codes"].get(name, [name]) for name in codes)
            and all(name in known for name in when)
            and not any(name in known for name in not_when)
        ):
            yield FixTemplate(**fields)

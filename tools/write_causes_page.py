"""Writes docs/reference/causes.md from the data: python tools/write_causes_page.py"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from extsmith.knowledge.causes import FixTemplate, advice, cause_meanings
from extsmith.knowledge.signatures import signatures

PAGE = Path(__file__).parent.parent / "docs/reference/causes.md"

_HEAD = """\
# Causes

This page lists every cause code, with up to three example log lines and the usual fixes. extsmith recognises many more
lines than these. In a real answer, the words in capitals are filled in from the log, and only the fixes for its
platform appear.

`python tools/write_causes_page.py` generates this page from the data files.
"""
_MAX_EXAMPLES = 3
_SYSTEMS = {"linux": "Linux", "macos": "macOS", "windows": "Windows"}


def _with_capital_placeholders(template: str) -> str:
    return re.sub(r"\{(\w+)\}", lambda placeholder: placeholder[1].upper(), template)


def _prose(text: str) -> str:
    """Escapes <header>, which would be read as HTML. MkDocs does not accept a backslash for this."""
    return re.sub(
        r"`[^`]*`|<", lambda found: "&lt;" if found[0] == "<" else found[0], _with_capital_placeholders(text)
    )


def _fix(option: FixTemplate) -> str:
    systems = (
        f"({', '.join(_SYSTEMS[name] for name in option.on)}) " if len(option.on) < len(_SYSTEMS) else ""
    )
    commands = ", then ".join(f"`{_with_capital_placeholders(command)}`" for command in option.run)
    return f"- {systems}{_prose(option.summary)}{': ' * bool(commands)}{commands}"


def _section(code: str, meaning: str) -> Iterator[str]:
    rows = [row for row in signatures() if row.code == code]
    own = [FixTemplate(summary=row.fix, run=row.run) for row in rows if row.fix]
    yield f"## {code}\n\n{meaning}.\n"
    if rows:
        yield "\n".join(["Examples:\n\n```text", *(row.example for row in rows[:_MAX_EXAMPLES]), "```\n"])
    yield "\n".join(["Fixes:\n", *map(_fix, [*advice(code), *own])]) + "\n"


def page() -> str:
    return "\n".join([_HEAD, *(part for pair in cause_meanings().items() for part in _section(*pair))])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

"""Writes docs/causes.md from the data: python tools/write_causes_page.py"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from extsmith.knowledge.causes import FixTemplate, advice, meanings
from extsmith.knowledge.signatures import signatures

PAGE = Path(__file__).parent.parent / "docs" / "causes.md"

_HEAD = """\
# Causes

Every code that extsmith reports, with up to three lines that show it and its usual fixes. In a real answer, the words in
capitals are filled from the log, and only the fixes for its platform appear. Missing headers, names,
libraries and modules are [judged](explain.md#how-it-reasons) from their owner and the versions in use, so a
cause has many more signs than are shown.

`python tools/write_causes_page.py` generates this page from `src/extsmith/knowledge/data/`.
"""
_MOST_SIGNS = 3
_SYSTEMS = {"linux": "Linux", "macos": "macOS", "windows": "Windows"}


def _blanked(template: str) -> str:
    return re.sub(r"\{(\w+)\}", lambda blank: blank[1].upper(), template)


def _prose(text: str) -> str:
    """Keeps <header> from being taken for HTML."""
    return re.sub(r"`[^`]*`|<", lambda found: r"\<" if found[0] == "<" else found[0], _blanked(text))


def _fix(option: FixTemplate) -> str:
    systems = (
        f"({', '.join(_SYSTEMS[name] for name in option.on)}) " if len(option.on) < len(_SYSTEMS) else ""
    )
    commands = ", then ".join(f"`{_blanked(command)}`" for command in option.run)
    return f"- {systems}{_prose(option.say)}{': ' * bool(commands)}{commands}"


def _section(code: str, meaning: str) -> Iterator[str]:
    rows = [row for row in signatures() if row.code == code]
    own = [FixTemplate(say=row.fix, run=row.run) for row in rows if row.fix]
    yield f"## {code}\n\n{meaning}.\n"
    if rows:
        yield "\n".join(["Signs:\n\n```text", *(row.example for row in rows[:_MOST_SIGNS]), "```\n"])
    yield "\n".join(["Fixes:\n", *map(_fix, [*advice(code), *own])]) + "\n"


def page() -> str:
    return "\n".join([_HEAD, *(part for pair in meanings().items() for part in _section(*pair))])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

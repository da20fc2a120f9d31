"""Reads the README and the pages of docs/."""

import re
from pathlib import Path
from typing import NamedTuple

TOP = Path(__file__).parents[1]
PAGES = [TOP / "README.md", *sorted(TOP.glob("docs/**/*.md"))]
CONTRIBUTING = TOP / "CONTRIBUTING.md"
_FENCED = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


class Example(NamedTuple):
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def name_of(page):
    return page.relative_to(TOP).as_posix().removeprefix("docs/")


def text_of(page):
    return page.read_text(encoding="utf-8")


def prose_of(page):
    return _FENCED.sub("", text_of(page))


def examples(*languages):
    return [
        Example(name_of(page), text.count("\n", 0, block.start()) + 1, block[1], block[2])
        for page in PAGES
        for text in [text_of(page)]
        for block in _FENCED.finditer(text)
        if not languages or block[1] in languages
    ]


def transcript(example):
    """Of a console example: each command, and the lines that are shown as its output."""
    parts = re.split(r"(?m)^\$ ", example.text)[1:]
    return [(command, shown) for command, *shown in map(str.splitlines, parts)]


def lines_missing(shown, printed):
    """Those that were not printed, in this order. An ellipsis stands for any text, and a duration for any other."""
    remaining, missing = [line.strip() for line in printed.splitlines()], []
    for line in filter(None, map(str.strip, shown)):
        pattern = ".*".join(map(re.escape, re.split(r"…|\.\.\.|\((?:\d+ min )?[\d.]+ s\)", line)))
        place = next((n for n, each in enumerate(remaining) if re.fullmatch(pattern, each)), None)
        if place is None:
            missing.append(line)
        else:
            del remaining[: place + 1]
    return missing

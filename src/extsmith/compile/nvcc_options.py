"""Finds the options that reach nvcc by other ways than its command line."""

from __future__ import annotations

import os
import shlex
from contextlib import suppress

from extsmith.compile.flags import take_option

_OPTIONS_FILE = ("-optf", "--options-file")


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _expanded(arguments: list[str], reading: tuple[str, ...]) -> list[str]:
    expanded: list[str] = []
    words = iter(arguments)
    for word in words:
        option = [word, next(words, "")] if word in _OPTIONS_FILE else [word]
        rest, lists = take_option(option, _OPTIONS_FILE)
        expanded += rest
        for name in (name for each in lists for name in each.split(",") if name not in reading):
            with suppress(OSError), open(name, errors="surrogateescape") as file:  # nvcc will report it
                expanded += _expanded(_words(file.read()), (*reading, name))
    return expanded


def effective_arguments(arguments: list[str]) -> list[str]:
    """With the words of nvcc's two variables and of its options files in their places."""
    before, after = (_words(os.environ.get(f"NVCC_{end}_FLAGS", "")) for end in ("PREPEND", "APPEND"))
    return _expanded([*before, *arguments, *after], ())

"""Turns places in the files that are written for `load_inline` into places in the strings that were given."""

from __future__ import annotations

import re

from extsmith.guest.jit.request import BINDINGS_START, IMPLICIT_HEADERS, LoadRequest

_ARGUMENTS = {"main.cpp": "cpp_sources", "cuda.cu": "cuda_sources"}
_PLACE = re.compile(r"\S*(main\.cpp|cuda\.cu)[:(](\d+)\)?(?::\d+)?:")
_ECHO = re.compile(r" \d+ \| .*")


def place(request: LoadRequest, file: str, line: int) -> str:
    """The strings lack the lines that are written around them."""
    lines = request.texts[file].split("\n")
    if request.binds_functions and BINDINGS_START in lines[:line]:
        return "functions"
    return f"{_ARGUMENTS[file]}, line {line - len(IMPLICIT_HEADERS[file]) * request.implicit_headers}"


def in_the_strings(request: LoadRequest, message: str) -> str | None:
    """A compiler's message with its place reworded, or None if it is about another file."""
    found = _PLACE.match(message)
    if not found or found[1] not in request.texts:
        return None
    return f"{place(request, found[1], int(found[2]))}:{_ECHO.sub('', message[found.end() :])}"

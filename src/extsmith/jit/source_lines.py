"""Maps lines of the files that `load_inline` generates to lines of the strings that the user passed."""

from __future__ import annotations

import re

from extsmith.guest.jit.request import BINDINGS_START, IMPLICIT_HEADERS, LoadRequest

_ARGUMENTS = {"main.cpp": "cpp_sources", "cuda.cu": "cuda_sources"}
_LOCATION = re.compile(r"\S*(main\.cpp|cuda\.cu)[:(](\d+)\)?(?::\d+)?:")
_QUOTED_SOURCE = re.compile(r" \d+ \| .*")


def argument_line(request: LoadRequest, file: str, line: int) -> str:
    """The user's strings do not have the implicit headers or the bindings."""
    lines = request.texts[file].split("\n")
    if request.binds_functions and BINDINGS_START in lines[:line]:
        return "functions"
    return f"{_ARGUMENTS[file]}, line {line - len(IMPLICIT_HEADERS[file]) * request.implicit_headers}"


def with_argument_lines(request: LoadRequest, message: str) -> str | None:
    """Rewrites the location in a compiler message. None if the message is about another file."""
    found = _LOCATION.match(message)
    if not found or found[1] not in request.texts:
        return None
    return (
        f"{argument_line(request, found[1], int(found[2]))}:{_QUOTED_SOURCE.sub('', message[found.end() :])}"
    )

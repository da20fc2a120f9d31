"""Reads #include lines. The compiler wrapper may import this module, so it must stay quick to import."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

HEADER_NAME = re.compile(r'<[^<>"\n\0]+>|"[^<>"\n\0]+"')
_INCLUDE_LINE = re.compile(rf"#[ \t]*(?:include(_next)?|import)[ \t]*({HEADER_NAME.pattern})".encode())
_AT_LINE_START = re.compile(rb"(?m)^[ \t]*" + _INCLUDE_LINE.pattern)


class IncludeLine(NamedTuple):
    header: str
    quoted: bool  # "a.h" rather than <a.h>
    is_next: bool  # #include_next


def include_lines(content: bytes, *, anywhere: bool = False) -> list[IncludeLine]:
    """The headers that a file names, even in disabled branches. `anywhere` also counts examples in comments.

    Use `extsmith.cxx.walk` to learn which of them a build really includes.
    """
    return [
        IncludeLine(os.fsdecode(name[1:-1]), name.startswith(b'"'), bool(is_next))
        for is_next, name in (_INCLUDE_LINE if anywhere else _AT_LINE_START).findall(content)
    ]

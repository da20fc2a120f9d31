"""Reads #include lines. The compiler wrapper may import this module, so it must stay quick to import."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

HEADER_NAME = re.compile(r'<[^<>"\n\0]+>|"[^<>"\n\0]+"')
_INCLUDE_LINE = re.compile(rf"#[ \t]*(?:include(_next)?|import)[ \t]*({HEADER_NAME.pattern})".encode())


class IncludeLine(NamedTuple):
    header: str
    quoted: bool  # "a.h" rather than <a.h>
    is_next: bool  # #include_next


def include_lines(content: bytes) -> list[IncludeLine]:
    """Every header that a file names, even in comments and disabled branches.

    Use `extsmith.cxx.walk` to learn which of them a build really includes.
    """
    return [
        IncludeLine(os.fsdecode(name[1:-1]), name.startswith(b'"'), bool(is_next))
        for is_next, name in _INCLUDE_LINE.findall(content)
    ]

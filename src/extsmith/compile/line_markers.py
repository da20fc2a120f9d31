"""Reads the line markers of preprocessed text, such as `# 1 "a.h" 1 3`. The text is decoded as Latin-1."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

Headers = dict[str, bool]  # for each path, whether it is a system header

MARKED_PATH = r'(?:[^"\\\n]|\\.)*'  # the pattern for what stands between a marker's quotes
_ENTERS_A_FILE = re.compile(rf'\n# 1 "(?!<)({MARKED_PATH})" 1( 3)?')
_MARKER = re.compile(rf'^# (\d+) "({MARKED_PATH})"[ \d]*\n', re.MULTILINE)
_ESCAPE = re.compile(r"\\([0-7]{3}|.)")


def _unescaped_path(escaped: str) -> str:
    plain = _ESCAPE.sub(lambda found: chr(int(found[1], 8)) if len(found[1]) == 3 else found[1], escaped)
    return os.fsdecode(plain.encode("latin-1"))


def headers_in(text: str) -> Headers:
    return {_unescaped_path(path): bool(is_system) for path, is_system in _ENTERS_A_FILE.findall(text)}


def sections_in(text: str) -> Iterator[tuple[str, int, str]]:
    """The file, the first line's number and the text of each section between two markers."""
    parts = _MARKER.split(text)
    for line, path, section in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        yield _unescaped_path(path), int(line), section

"""Reads a log that was printed as a JSON or Python string, with escaped line breaks."""

from __future__ import annotations

import re

_QUOTES = {r"\u2018": "'", r"\u2019": "'", r"\xe2\x80\x98": "'", r"\xe2\x80\x99": "'", r"\u001b": "\x1b"}
_OPENING = re.compile(r"""(?:^|[ (=])b?['"]""")
_ESCAPE = re.compile(r"""\\(?:u([0-9a-c][0-9a-f]{3}|f[0-9a-f]{3})|([nrt\\"']))""")
_LONE_BACKSLASH = re.compile(r"""\\(?![nrt"'ux])""")  # of a Windows path, so the line is no string literal
_REPLACEMENTS = {"n": "\r", "r": "", "t": " "}  # \r starts a line without changing line numbers


def unescape(text: str) -> str:
    if "\\" not in text:
        return text
    for spelling, character in _QUOTES.items():
        text = text.replace(spelling, character)
    return "\n".join(map(_unescape_line, text.split("\n"))) if r"\n" in text else text


def _unescape_line(line: str) -> str:
    if line.count(r"\n") < 2 or _LONE_BACKSLASH.search(line.replace("\\\\", "")):
        return line
    if not _OPENING.search(line, 0, line.index(r"\n")):
        return line
    return _ESCAPE.sub(
        lambda escape: chr(int(escape[1], 16)) if escape[1] else _REPLACEMENTS.get(escape[2], escape[2]), line
    )

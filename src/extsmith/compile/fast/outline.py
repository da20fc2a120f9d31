"""Digests of a CUDA file's code outside its device functions' bodies. They tell whether the host's side has changed."""

from __future__ import annotations

import re
from typing import NamedTuple

from extsmith.compile.fast.host_lines import LINE_ARGUMENT
from extsmith.compile.fast.pruning.lexing import fingerprint
from extsmith.compile.fast.user_code import UserCode, blanked

_MARKER_LINE = re.compile(r"\n# \d[^\n]*")
_MARKERS_NUMBER = re.compile(r'\n# \d+ "')
_LITERAL = re.compile(
    r""""(?:(?<=R")([^\s()\\"]{0,16})\((?s:.*?)\)\1|(?:[^"\\\n]|\\.)*)"|'(?:\\.[^'\n]*|[^'\\\n])'"""
)
# A space between two of these does not change the program.
_RUN = re.compile(rf"#.*|(?:{_LITERAL.pattern}|[\w$.\x80-\xff])+|[-+*/%&|^<>=!:]+|\S")
_NO_SPACE = str.maketrans("", "", " \t\n")


class Outline(NamedTuple):
    own: str  # of the user's code without its spaces, which a cached prefix changes
    whole: str  # of the exact text. It stays the same if the code only moves
    positions: str  # this one does not
    lines: list[str]  # the numbers that LINE_ARGUMENT matches, which `own` and `whole` leave out


def _unmarked(kind: str, part: str) -> str:
    return _MARKER_LINE.sub("", LINE_ARGUMENT.sub(r"\1", part) if kind == "own" else part)


def outline_of(code: UserCode) -> Outline:
    text, prefix = code.preprocessed.text, code.preprocessed.prefix
    own, whole = [text[: text.find("\n")]], [prefix.digest if prefix else ""]
    positions, lines = [], list[str]()
    for kind, part in code.parts():
        if kind == "own":
            own.append(_unmarked(kind, part).translate(_NO_SPACE))
            # A line of a raw string can look like a line marker.
            own += (found[0] for found in _LITERAL.finditer(part) if "\n" in found[0])
            whole.append(_MARKERS_NUMBER.sub('\n# "', LINE_ARGUMENT.sub(r"\1", part)))
            positions.append(part)
            lines += (line for _, line in LINE_ARGUMENT.findall(part))
        elif kind == "body":
            own.append("{}")
            positions.append(blanked(part))
        else:
            whole.append(part)
    return Outline(fingerprint("".join(own)), fingerprint(*whole), fingerprint(*positions), lines)


def digest_for_any_prefix(code: UserCode) -> str:
    """It replaces `whole` when a prefix has been cached between two compiles. It reads all of the text."""
    text, prefix = code.preprocessed.text, code.preprocessed.prefix
    parts = [("library", text[: prefix.end if prefix else 0]), *code.parts()]
    unmarked = [(kind, _unmarked(kind, part)) for kind, part in parts if kind != "body"]
    own = (run[0] for kind, part in unmarked if kind == "own" for run in _RUN.finditer(part))
    whole = "".join(part for _, part in unmarked)
    return fingerprint(whole.translate(_NO_SPACE), *own, *(found[0] for found in _LITERAL.finditer(whole)))

"""Writes the difference between two versions of a file as git does, byte for byte."""

from __future__ import annotations

import difflib
import io
import os
import re

_CONTEXT = 3


def _quoted(name: str) -> bytes:
    raw = os.fsencode(name)
    escaped = re.sub(rb'[\x00-\x1f"\\\x7f-\xff]', lambda found: b"\\%03o" % found[0][0], raw)
    return raw if escaped == raw else b'"' + escaped + b'"'


def _labelled(marker: bytes, name: bytes) -> bytes:
    return marker + name + (b"\t\n" if b" " in name else b"\n")


def git_patch(name: str, old: bytes | None, new: bytes) -> bytes:
    """`old` is None for a file that is added."""
    before, after = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    lines = [b"diff --git " + before + b" " + after + b"\n"]
    if old is None:
        lines.append(b"new file mode 100644\n")
    lines += [_labelled(b"--- ", b"/dev/null" if old is None else before), _labelled(b"+++ ", after)]
    # To git only a line feed ends a line.
    old_lines, new_lines = io.BytesIO(old or b"").readlines(), io.BytesIO(new).readlines()
    for line in list(difflib.diff_bytes(difflib.unified_diff, old_lines, new_lines, n=_CONTEXT))[2:]:
        lines.append(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
    return b"".join(lines)

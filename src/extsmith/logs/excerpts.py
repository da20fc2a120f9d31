"""Reduces a log of any size to excerpts: its start, its end, and the text around each new kind of error."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

_END_BYTES = 160_000  # bytes kept of each end
_BYTES_BEFORE, _BYTES_AFTER = 2500, 4000
_MAX_EXCERPTS = 12  # for each marker, so that one repeated error cannot push out the others
_MAX_SEARCHES = 400  # for each marker in a block
# Errors in other languages are kept too, by the "FAILED:" or "***" that ninja and make put beside them.
_ERROR_MARKERS = (
    *(b": error", b"Kerror", b"merror", b"fatal error", "错误".encode()),  # a compiler's, plain or in colour
    *(b"error: ", b"Error: ", b"ERROR:", b"rror :", b"rror  ", b"CMake Error"),
    *(b"fatal:", b"fatal ", b"FAILED:", b"***", b"Killed", b"Traceback", b"memory exhausted"),
)
_STEMS = (b"rror", b"fatal")  # one search rules out all the markers that share it
# Before a marker on its line: a warning or echoed source that only mentions an error.
_NOT_AN_ERROR = re.compile(rb"(?:warning|note)[ :]|^[ >]*\d+ \|")

Excerpt = tuple[int, bytes]  # the number of its first line, and its bytes


def select_excerpts(blocks: Iterable[bytes]) -> list[Excerpt]:
    excerpts: list[Excerpt] = []
    seen: dict[bytes, set[bytes]] = {marker: set() for marker in _ERROR_MARKERS}
    buffer, line, kept = b"", 1, _END_BYTES  # `buffer` starts at `line`; keep its first `kept` bytes

    def flush(upto: int) -> None:
        nonlocal buffer, line, kept
        spans = _merged([(0, kept), *_error_spans(buffer, upto, seen)])
        at = 0
        for start, end in spans:
            line += buffer.count(b"\n", at, start)
            excerpts.append((line, buffer[start : min(end, upto)]))
            at = start
        line += buffer.count(b"\n", at, upto)
        buffer, kept = buffer[upto:], max(0, spans[-1][1] - upto)

    for block in blocks:
        buffer += block
        if len(buffer) > 3 * _END_BYTES:
            flush(len(buffer) - _END_BYTES)
    return _joined([*excerpts, (line, buffer)])


def _error_spans(data: bytes, upto: int, seen: dict[bytes, set[bytes]]) -> Iterator[tuple[int, int]]:
    absent = [stem for stem in _STEMS if stem not in data]
    for marker, kinds in seen.items():
        if any(stem in marker for stem in absent):
            continue
        at = 0
        for _ in range(_MAX_SEARCHES):
            at = data.find(marker, at, upto + _BYTES_BEFORE) if len(kinds) < _MAX_EXCERPTS else -1
            if at < 0:
                break
            kind = data[at : at + 50].partition(b"\n")[0].translate(None, b"0123456789")
            if kind not in kinds and not _only_mentions_an_error(data, at):
                kinds.add(kind)
                yield max(0, min(at - _BYTES_BEFORE, upto)), at + _BYTES_AFTER
            at += len(marker)


def _only_mentions_an_error(data: bytes, at: int) -> bool:
    _, broken, opening = data[max(0, at - 400) : at].rpartition(b"\n")
    return bool(broken and _NOT_AN_ERROR.search(opening))


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _joined(excerpts: list[Excerpt]) -> list[Excerpt]:
    """Rejoins lines that were split at the end of a block."""
    joined: list[Excerpt] = []
    last_line = 0
    for line, data in excerpts:
        if data and joined and line == last_line:
            joined[-1] = (joined[-1][0], joined[-1][1] + data)
        elif data:
            joined.append((line, data))
        last_line = line + data.count(b"\n") if data else last_line
    return joined

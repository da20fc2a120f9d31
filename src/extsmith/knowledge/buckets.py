"""A compressed, read-only table of text on disk. One look-up decompresses only a few kilobytes.

The file is a line that names its source, the number of buckets, their offsets, and the buckets:
each the deflated lines "key<TAB>value" of the keys that hash to it.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

_ROWS_PER_BUCKET = 400


def _hash(key: str) -> int:
    # Keys with one stem share a bucket, and so compress well.
    return zlib.crc32(key[: max(12, len(key) // 2 // 8 * 8)].encode(errors="replace"))


def write_buckets(path: Path, source: str, rows: Mapping[str, str]) -> None:
    buckets: list[list[str]] = [[] for _ in range(len(rows) // _ROWS_PER_BUCKET + 1)]
    for key in sorted(rows):
        buckets[_hash(key) % len(buckets)].append(f"{key}\t{rows[key]}")
    blobs = [zlib.compress("\n".join(lines).encode(), 9) for lines in buckets]
    offsets = [0]
    for blob in blobs:
        offsets.append(offsets[-1] + len(blob))
    table = struct.pack(f"<{len(offsets) + 1}I", len(blobs), *offsets)
    path.write_bytes(b"".join([f"{source}\n".encode(), table, *blobs]))


def look_up(path: Path, key: str) -> str | None:
    if "\t" in key or "\n" in key:
        return None
    offsets = _offsets(path)
    text = _bucket(path, _hash(key) % (len(offsets) - 1))
    start = text.find(f"\n{key}\t")
    return None if start < 0 else text[start + len(key) + 2 : text.index("\n", start + 1)]


@lru_cache
def _offsets(path: Path) -> list[int]:
    with path.open("rb") as file:
        file.readline()
        (count,) = struct.unpack("<I", file.read(4))
        offsets = struct.unpack(f"<{count + 1}I", file.read(4 * (count + 1)))
        start = file.tell()
    return [start + offset for offset in offsets]


@lru_cache(maxsize=512)
def _bucket(path: Path, number: int) -> str:
    start, end = _offsets(path)[number : number + 2]
    with path.open("rb") as file:
        file.seek(start)
        return f"\n{zlib.decompress(file.read(end - start)).decode()}\n"

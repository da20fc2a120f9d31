"""Reads a log file (plain, gzip, UTF-16 or a notebook) as blocks of bytes in an ASCII-compatible encoding."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import IO, Any, cast

from extsmith.model.errors import UsageError
from extsmith.system.text import detect_encoding

MAX_LOG_BYTES = 2 * 2**30
BLOCK_BYTES = 2**20
_MAX_NOTEBOOK_BYTES = 32 * BLOCK_BYTES  # a larger one is read as plain text, to bound the memory
_CAPTURE_HINT = "save the build's output as text: pip install -v ... > build.log 2>&1"
_CONTROL = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])


def too_large() -> UsageError:
    return UsageError(
        "the log is over 2 GB when unpacked", "keep only its end: tail -c 100000000 LOG > shorter.log"
    )


def blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """`stream` must be buffered."""
    packed = cast(Any, stream).peek(2)[:2] == b"\x1f\x8b"
    raw = _limited(_gunzip(stream) if packed else iter(partial(stream.read, BLOCK_BYTES), b""))
    first = next(raw, b"")
    # The search for errors works on bytes, so UTF-16 and UTF-32, which have NUL bytes, are converted first.
    encoding = detect_encoding(first[:8192]) if b"\0" in first[:256] else "utf_8"
    whole: Iterable[bytes] = chain([first], raw)
    if encoding.startswith(("utf_16", "utf_32")):
        whole = (text.encode() for text in codecs.iterdecode(whole, encoding, "replace"))
    elif _is_binary(first[:8192]):
        raise UsageError("this is a binary file, not a log", _CAPTURE_HINT)
    return from_notebook(iter(whole))


def _limited(raw: Iterator[bytes]) -> Iterator[bytes]:
    total = 0
    for block in raw:
        total += len(block)
        if total > MAX_LOG_BYTES:
            raise too_large()
        yield block


def _gunzip(stream: IO[bytes]) -> Iterator[bytes]:
    import gzip
    import zlib

    try:
        if stream.seekable():
            _check_unpacked_size(stream)
        with gzip.open(stream) as unpacked:
            pending = b""
            try:
                while piece := unpacked.read1(BLOCK_BYTES):
                    pending += piece
                    if len(pending) >= BLOCK_BYTES:
                        yield pending
                        pending = b""
            except EOFError:
                pass  # a truncated log is still worth reading
            yield pending
    except (gzip.BadGzipFile, zlib.error) as error:
        raise UsageError(f"the gzip file is damaged: {error}", _CAPTURE_HINT) from error


def _check_unpacked_size(stream: IO[bytes]) -> None:
    """Refuses an oversize archive before the slower reading begins."""
    import gzip
    from contextlib import suppress

    packed = stream.seek(0, 2)
    if packed * 1032 > MAX_LOG_BYTES:  # deflate's best ratio
        stream.seek(-4, 2)
        declared = int.from_bytes(stream.read(4), "little")
        stream.seek(0)
        with gzip.open(stream) as unpacked, suppress(EOFError):
            for count, _ in enumerate(_limited(iter(partial(unpacked.read, BLOCK_BYTES), b"")), 1):
                # The declared size wraps at 4 GB and is wrong in a truncated file, so check the ratio too.
                projected = count * BLOCK_BYTES * packed / stream.tell()
                if (
                    count == 32
                    and projected > MAX_LOG_BYTES
                    and (declared > MAX_LOG_BYTES or projected > 4 * MAX_LOG_BYTES)
                ):
                    raise too_large()
    stream.seek(0)


def _is_binary(start: bytes) -> bool:
    controls = len(start) - len(start.translate(None, _CONTROL))
    return controls > max(8, len(start) // 50) or start.count(0) > len(start) * 0.6


def from_notebook(source: Iterator[bytes]) -> Iterator[bytes]:
    """The outputs of a notebook's cells; anything else passes through."""
    buffered = [next(source, b"")]
    if re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"(cells|nbformat|nbformat_minor|metadata)"', buffered[0]):
        for block in source:
            buffered.append(block)
            if len(buffered) * BLOCK_BYTES > _MAX_NOTEBOOK_BYTES:
                break
        else:
            try:
                return text_blocks("\n".join(_outputs(json.loads(b"".join(buffered)))))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                pass
        return (block.replace(b'\\"', b'"').replace(b"\\u001b", b"\x1b") for block in chain(buffered, source))
    return chain(buffered, source)


def _outputs(notebook: Any) -> Iterator[str]:
    for cell in notebook["cells"]:
        for output in cell.get("outputs", ()):
            yield "".join(output.get("text") or output.get("data", {}).get("text/plain", ""))
            if "ename" in output:
                yield "\n".join(output.get("traceback") or [f"{output['ename']}: {output['evalue']}"])


def text_blocks(text: str) -> Iterator[bytes]:
    return (text[at : at + BLOCK_BYTES].encode(errors="replace") for at in range(0, len(text), BLOCK_BYTES))

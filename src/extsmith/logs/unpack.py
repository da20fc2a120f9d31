"""Turns a file as people have it (gzip, UTF-16, a notebook) into blocks of bytes in which ASCII is ASCII."""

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

LARGEST = 2 * 2**30
BLOCK = 2**20
_LARGEST_NOTEBOOK = 32 * BLOCK  # a larger one is read as plain text, to bound the memory
_CAPTURE = "give the text that the build printed: pip install -v ... > build.log 2>&1"
_CONTROL = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])


def too_large() -> UsageError:
    return UsageError("the log is over 2 GB, unpacked", "keep its end: tail -c 100000000 LOG > shorter.log")


def blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """`stream` must be buffered."""
    packed = cast(Any, stream).peek(2)[:2] == b"\x1f\x8b"
    raw = _limited(_gunzip(stream) if packed else iter(partial(stream.read, BLOCK), b""))
    first = next(raw, b"")
    # The search for errors works on bytes, so UTF-16 and UTF-32, which have NUL bytes, are converted first.
    encoding = detect_encoding(first[:8192]) if b"\0" in first[:256] else "utf_8"
    whole: Iterable[bytes] = chain([first], raw)
    if encoding.startswith(("utf_16", "utf_32")):
        whole = (text.encode() for text in codecs.iterdecode(whole, encoding, "replace"))
    elif _is_binary(first[:8192]):
        raise UsageError("this is a binary file, not a log", _CAPTURE)
    return from_notebook(iter(whole))


def _limited(raw: Iterator[bytes]) -> Iterator[bytes]:
    total = 0
    for block in raw:
        total += len(block)
        if total > LARGEST:
            raise too_large()
        yield block


def _gunzip(stream: IO[bytes]) -> Iterator[bytes]:
    import gzip
    import zlib

    try:
        if stream.seekable():
            _measure(stream)
        with gzip.open(stream) as unpacked:
            pending = b""
            try:
                while piece := unpacked.read1(BLOCK):
                    pending += piece
                    if len(pending) >= BLOCK:
                        yield pending
                        pending = b""
            except EOFError:
                pass  # cut off, like many a log
            yield pending
    except (gzip.BadGzipFile, zlib.error) as error:
        raise UsageError(f"the gzip file is damaged: {error}", _CAPTURE) from error


def _measure(stream: IO[bytes]) -> None:
    """Refuses an oversize archive before the slower reading begins."""
    import gzip
    from contextlib import suppress

    packed = stream.seek(0, 2)
    if packed * 1032 > LARGEST:  # deflate's best ratio
        stream.seek(-4, 2)
        declared = int.from_bytes(stream.read(4), "little")
        stream.seek(0)
        with gzip.open(stream) as unpacked, suppress(EOFError):
            for count, _ in enumerate(_limited(iter(partial(unpacked.read, BLOCK), b"")), 1):
                # The declared size wraps at 4 GB and is noise in a cut file, so the ratio must bear it out.
                projected = count * BLOCK * packed / stream.tell()
                if count == 32 and projected > LARGEST and (declared > LARGEST or projected > 4 * LARGEST):
                    raise too_large()
    stream.seek(0)


def _is_binary(start: bytes) -> bool:
    controls = len(start) - len(start.translate(None, _CONTROL))
    return controls > max(8, len(start) // 50) or start.count(0) > len(start) * 0.6


def from_notebook(source: Iterator[bytes]) -> Iterator[bytes]:
    """The outputs of a notebook's cells; anything else passes through."""
    held = [next(source, b"")]
    if re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"(cells|nbformat|nbformat_minor|metadata)"', held[0]):
        for block in source:
            held.append(block)
            if len(held) * BLOCK > _LARGEST_NOTEBOOK:
                break
        else:
            try:
                return text_blocks("\n".join(_outputs(json.loads(b"".join(held)))))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                pass
        return (block.replace(b'\\"', b'"').replace(b"\\u001b", b"\x1b") for block in chain(held, source))
    return chain(held, source)


def _outputs(notebook: Any) -> Iterator[str]:
    for cell in notebook["cells"]:
        for output in cell.get("outputs", ()):
            yield "".join(output.get("text") or output.get("data", {}).get("text/plain", ""))
            if "ename" in output:
                yield "\n".join(output.get("traceback") or [f"{output['ename']}: {output['evalue']}"])


def text_blocks(text: str) -> Iterator[bytes]:
    return (text[at : at + BLOCK].encode(errors="replace") for at in range(0, len(text), BLOCK))

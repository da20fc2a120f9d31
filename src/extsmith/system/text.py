"""Decodes text whose encoding is not declared, such as a log or a file that a user saved."""

from __future__ import annotations

from contextlib import suppress

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_32"]  # only Windows omits the byte order mark
# With every encoding allowed, charset-normalizer reads a short Chinese message as Korean (cp949),
# and curly quotes as cp850, a Mac encoding or UTF-16.
_CODE_PAGES = ["cp1252", "gb18030", "cp950", "cp932", "cp1251", "cp866"]


def detect_encoding(data: bytes, code_pages: list[str] = _CODE_PAGES) -> str:
    """For data that is not plain UTF-8."""
    from charset_normalizer import from_bytes

    candidates = _UNICODE if b"\0" in data else code_pages
    # By default it rejects text with many symbols, and compiler output is such text.
    match = from_bytes(data, cp_isolation=candidates, threshold=float("inf")).best()
    return match.encoding if match else "utf_8"


def decode_text(data: bytes, code_pages: list[str] = _CODE_PAGES) -> str:
    """Drops a byte order mark and keeps line endings. Not reversible, so not for a file that is written back."""
    if b"\0" not in data:  # UTF-16 text can be valid UTF-8 too
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")  # the usual case skips the import
    return data.decode(detect_encoding(data, code_pages), "replace").removeprefix("\ufeff")

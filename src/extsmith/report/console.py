"""Writes to the standard streams, whatever their encoding, with secrets masked."""

from __future__ import annotations

import json
import re
import sys
from typing import Any, TextIO

from extsmith.report.masking import mask_address, mask_secrets

# Control and direction characters in a log, path or package name must not control the terminal.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Programs use the values of these JSON keys, so they are not masked even if a variable has the same value.
_IDENTIFIERS = frozenset({
    "address", "archs", "built_for", "code", "confidence", "environment", "file", "gpu_code", "here", "indexes",
    "kind", "left_to_pip", "libraries", "name", "path", "prebuilt", "revision", "rule", "spec", "status", "symbol",
    "title", "toolchain", "toolchains", "version", "wheel", "wheels",
})  # fmt: skip


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("?", text)


def safe_to_show(text: str) -> str:
    return printable(mask_secrets(text))


def write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def show_result(text: str) -> None:
    write(sys.stdout, safe_to_show(text) + "\n")


def show_code(text: str) -> None:
    """Prints a script, patch or path without masking, which would break it."""
    write(sys.stdout, printable(text) + "\n")


def show_problem(text: str) -> None:
    write(sys.stderr, safe_to_show(text) + "\n")


def _masked(value: Any, *, is_identifier: bool) -> Any:
    if isinstance(value, dict):
        return {k: _masked(v, is_identifier=is_identifier or k in _IDENTIFIERS) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(item, is_identifier=is_identifier) for item in value]
    if not isinstance(value, str):
        return value
    if is_identifier:
        return mask_address(value) if "://" in value else value
    return mask_secrets(value)


def show_json(document: dict[str, Any], *, code: tuple[str, ...] = ()) -> None:
    """The values of the keys in `code` are not masked."""
    masked = _masked(
        {key: None if key in code else value for key, value in document.items()}, is_identifier=False
    )
    write(sys.stdout, json.dumps(masked | {key: document[key] for key in code}, indent=2, default=str) + "\n")

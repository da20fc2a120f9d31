"""Just enough lexing of preprocessed C++ to find its declarations. Bracketed groups are single tokens."""

from __future__ import annotations

import hashlib
import os
import re

IDENTIFIER = r"[A-Za-z_$\x80-\xff][\w$\x80-\xff]*"
_MAX_NESTING = 48
BUILTIN_TYPES = frozenset(
    re.findall(
        r"\w+",
        "void bool char short int long float double signed unsigned auto wchar_t char8_t char16_t char32_t",
    )
)
# The keywords that can come before a name.
KEYWORDS = BUILTIN_TYPES.union(
    re.findall(
        r"\w+",
        "return const volatile using typename struct class enum union public private protected virtual new delete "
        "throw else case do static inline constexpr extern typedef friend explicit mutable requires sizeof operator",
    )
)

_NOT_CODE = re.compile(
    r"""\n\# \d[^\n]*"""
    r"""|"(?:(?<=R")([^\s()\\"]{0,16})\((?s:.*?)\)\1|[^"\\\n]*(?:\\.[^"\\\n]*)*)\""""
    r"""|'(?:\\.[^'\n]*|[^'\\\n])'"""
)


def _blank(found: re.Match[str]) -> str:
    text = found[0]
    return " " * len(text) if text[0] == "\n" else text[0] + " " * (len(text) - 2) + text[0]


def blank_non_code(text: str) -> str:
    """Replaces line markers and the contents of literals by spaces, so that offsets stay the same."""
    return _NOT_CODE.sub(_blank, text)


def _group(depth: int) -> str:
    pattern = r"[({][^(){}]*[)}]"
    for _ in range(depth):
        pattern = rf"[({{][^(){{}}]*(?:{pattern}[^(){{}}]*)*[)}}]"
    return pattern


TOKEN = re.compile(
    r"""\s*((?:inline\s+)?namespace\b[^{};=]*\{|extern\s*" *"\s*\{"""
    rf"|{IDENTIFIER}|::|{_group(_MAX_NESTING)}"
    r"""|\[\[(?s:.*?)\]\]|\#[^\n]*|" *"|\d[\w.']*|->|<=>|<<|[<>!=]=|&&|\|\||\.\.\.|\S)"""
)


def is_name(token: str) -> bool:
    return token[0].isalpha() or token[0] in "_$" or token[0] > "\x7f"


def tokens_inside(group: str) -> list[str]:
    return TOKEN.findall(group[1:-1].rstrip())


def angle_end(tokens: list[str], start: int) -> int | None:
    """The index after the > that closes the < at `start`."""
    depth = 0
    for index in range(start, len(tokens)):
        token = tokens[index]
        if token == "<" and is_name(tokens[index - 1]):
            depth += 1
        elif token == ">":
            depth -= 1
            if not depth:
                return index + 1
    return None


def comma_separated(tokens: list[str]) -> list[list[str]] | None:
    """None where a < is not closed, so that the commas cannot be told apart."""
    parts: list[list[str]] = [[]]
    index = 0
    while index < len(tokens):
        token, following = tokens[index], index + 1
        if token == "<" and index and is_name(tokens[index - 1]):
            closed = angle_end(tokens, index)
            if not closed:
                return None
            following = closed
        if token == ",":
            parts.append([])
        else:
            parts[-1] += tokens[index:following]
        index = following
    return [part for part in parts if part]


def path_as_latin1(path: str) -> str:
    """The path as it appears in preprocessed text, which is decoded as Latin-1."""
    return os.fsencode(path).decode("latin-1")


def fingerprint(*texts: str) -> str:
    """A short digest of text that was decoded as Latin-1."""
    return hashlib.sha1("\0".join(texts).encode("latin-1")).hexdigest()[:16]

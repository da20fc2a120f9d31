"""Splits unpreprocessed C++ into directives, blocks of code and tokens.

Files are decoded as Latin-1, and comments and literals are overwritten with spaces. So an offset in the
scanned text is also a byte offset in the file, and edits can use it whatever the file's real encoding.
"""

from __future__ import annotations

import bisect
import codecs
import os
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from extsmith.cxx.includes import HEADER_NAME

# Replaces a line break that does not end a directive: one after a backslash, or in a comment or raw string.
CONTINUATION = "\r"

_UTF8_BOM = codecs.BOM_UTF8.decode("latin-1")
_SPLICE = re.compile(r"\\[ \t]*\n")
# Each alternative opens with a literal, which lets the engine skip ahead to the next candidate.
_COMMENT_OR_LITERAL = re.compile(
    r"""//.*
      | /\*(?s:.*?)(?:\*/|\Z)
      | \#[ \t]*include[ \t]*<[^>\n]*//[^>\n]*>(?P<doubled_slash>)
      | "(?:(?<=include\(")|(?<=include[ ]\(")|(?<=include\([ ]"))[^"\n]*"(?P<has_include>)
      | "(?<=R")(?P<fence>[^\s()\\"]{0,16})\((?s:.*?)(?:\)(?P=fence)"|\Z)
      | "[^"\\\n]*(?:\\.[^"\\\n]*)*"?
      | '(?:(?<![0-9a-fA-F]')|(?<=u8')|(?<=case'))(?:[^'\\\n]|\\.){1,10}'""",
    re.VERBOSE,
)
_TO_SPACES = "".join(CONTINUATION if chr(code) in "\r\n" else " " for code in range(256))
_DIRECTIVE = re.compile(r"\n[ \t\f\v\r]*(#)[ \t\r]*(\w*)[ \t\r]*(.*)")
_NOT_BLANK = re.compile(r"[^\s\\]", re.ASCII)
_DEFINITION = re.compile(r"(\w+)(?:\(([^)]*)\))?\s*(.*)")
_NEGATED = re.compile(r"!\s*defined\s*\(?\s*(\w+)\s*\)?")
# `<` and `>` stay single, since `>>` may close two templates.
_TOKEN = re.compile(
    r"""(?:u8|[uUL])?(?:R?"[^"\n]*"|'\w')|\.?\d(?:[eEpP][-+]|'\w|[\w.])*|[\w$\x80-\xff]+"""
    r"|::|->|\+\+|--|&&|\|\||\#\#|\.\.\.|<<=|>>=|[-+*/%&|^!=<>]=|\S",
    re.ASCII,
)
_NAME_BYTES = (string.ascii_letters + string.digits + "_:.").encode()
_KEEP_NAMES = bytes(byte if byte in _NAME_BYTES else ord(" ") for byte in range(256))
_LIBRARY_NAME = re.compile(
    r"""[ ](?::+|\w+:(?!:))?(
        (?:at|c10|c10d|torch|caffe2|std|cub|thrust|cuda::std|nvcuda|cooperative_groups)(?:::[A-Za-z_]\w*)+
      | (?:(?:AT|TORCH|C10|CAFFE2?|ATEN|STABLE_TORCH|CUDA|CUBLAS|CUBLASLT|CUSPARSE|CUSOLVER|CUFFT|CUB|CU)_
          |TH[A-Z_]|aoti_torch_|gpuAtomic|__nv_|__NV_|CU[a-z]|PFN_cu|nvrtc|nvtx|nvml
          |(?:cuda|cublas|cusparse|cusolver|curand|cufft|cu)[A-Z])\w*(?!\w|::)
      | (?:asm|__asm__|__asm)\b(?!::)
      | \.[a-z][a-z0-9]*(?:_[a-z0-9]+)+_?\b
    )""",
    re.VERBOSE,
)


class Token(NamedTuple):
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class ScanItem(NamedTuple):
    """A directive, or the code between two directives."""

    kind: str  # "code", "if", "elif", "else", "endif", "include", "define", "undef" or "error"
    line: int
    start: int
    end: int  # just past the line ending
    subject: str = ""  # the condition, the header, or the macro's name
    quoted: bool = False
    parameters: tuple[str, ...] | None = None
    body: str = ""  # of a macro
    span: tuple[int, int] = (0, 0)  # of a macro's body, or of a header with its quotes


@dataclass(frozen=True, eq=False)
class Scan:
    """One file. It depends only on the file's content."""

    text: str  # with comments and the contents of literals blanked out
    items: tuple[ScanItem, ...]  # without the #ifndef and #endif of an include guard
    once: bool  # has #pragma once or an include guard
    guard: str | None
    source_hash: int  # lets an editor check that it reads the same file
    _names: str  # the distinct names, separated by spaces: "at::Tensor .size x"

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(self._names.replace(":", " ").replace(".", " ").split())

    @cached_property
    def library_names(self) -> frozenset[str]:
        """The names that look like torch's, CUDA's or the standard library's. Members start with a dot."""
        return frozenset(_LIBRARY_NAME.findall(" " + self._names))

    @cached_property
    def lines(self) -> list[int]:
        """The first line of each item."""
        return [item.line for item in self.items]

    @cached_property
    def defines_and_errors(self) -> list[int]:
        """The numbers of those items."""
        return [number for number, item in enumerate(self.items) if item.kind in ("define", "error")]

    @cached_property
    def _ends(self) -> list[int]:
        return [item.end for item in self.items]

    def item_at(self, offset: int) -> int:
        """The number of the item that contains the offset, or else of the next one."""
        return bisect.bisect_right(self._ends, offset)

    def items_with(self, word: str) -> Iterator[int]:
        """The numbers of the items whose text has the word, perhaps as part of a longer one."""
        ends, offset = self._ends, 0
        while (offset := self.text.find(word, offset)) >= 0 and (number := self.item_at(offset)) < len(ends):
            yield number
            offset = ends[number]

    def line_at(self, item: ScanItem, offset: int) -> int:
        return item.line + sum(self.text.count(ending, item.start, offset) for ending in ("\n", CONTINUATION))


def tokens(text: str, start: int = 0, end: int | None = None) -> list[Token]:
    """`text` must have no comments: use `Scan.text`."""
    matches = _TOKEN.finditer(text, start, len(text) if end is None else end)
    return [Token(match[0], match.start()) for match in matches]


def _normalized(source: str) -> str:
    """Removes the byte order mark, carriage returns and line splices, and keeps the length."""
    if source.startswith(_UTF8_BOM):
        source = " " * len(_UTF8_BOM) + source[len(_UTF8_BOM) :]
    if "\r" in source:
        source = source.replace("\r\n", " \n").replace("\r", "\n")
    return _SPLICE.sub(lambda splice: CONTINUATION.rjust(len(splice[0])), source)


def _blanked(match: re.Match[str]) -> str:
    token = match[0]
    is_one_line = "\n" not in token and CONTINUATION not in token
    if token[0] == "/":
        return " " * len(token) if is_one_line else token.translate(_TO_SPACES)
    is_letter = token[0] == "'" and len(token) == 3 and token[1].isalnum()  # an #if may compare it
    if is_letter or len(token) == 1 or match.lastgroup in ("doubled_slash", "has_include"):
        return token
    if is_one_line:
        return f'"{" " * (len(token) - 2)}"'
    return '"' + token[1:].translate(_TO_SPACES).replace(" ", '"', 1)


def _distinct_names(text: str) -> str:
    """Splitting is ten times as fast as a regular expression."""
    spaced = text.encode("latin-1").replace(b"->", b".").replace(b".", b" .").translate(_KEEP_NAMES)
    return b" ".join(set(spaced.split())).decode()


@lru_cache(maxsize=8192)
def _header_path(spelling: str) -> str:
    return re.sub(r"[/\\]+", "/", os.fsdecode(spelling[1:-1].encode("latin-1")).strip())


def _directive(match: re.Match[str], source: str, line: int, start: int) -> ScanItem | None:
    """The offsets of `match` are one too high, since it was made with a line break in front."""
    kind, rest = match[2], match[3].rstrip()
    end = min(match.end(), len(source))
    if kind in ("if", "elif", "else", "endif", "undef", "error"):
        return ScanItem(kind, line, start, end, rest)
    if kind in ("ifdef", "ifndef", "elifdef", "elifndef"):
        name = re.match(r"\w*", rest)
        condition = f"{'!' * kind.endswith('ndef')}defined({name[0] if name else ''})"
        return ScanItem("if" if kind[0] == "i" else "elif", line, start, end, condition)
    rest_start = match.start(3) - 1
    if kind in ("include", "import"):
        header = HEADER_NAME.match(source, rest_start)
        if not header:  # a macro names the header
            return ScanItem("include", line, start, end)
        path = _header_path(header[0])
        return ScanItem("include", line, start, end, path, quoted=header[0][0] == '"', span=header.span())
    if kind == "define" and (parts := _DEFINITION.match(rest)):
        parameters = None if parts[2] is None else tuple(filter(None, map(str.strip, parts[2].split(","))))
        span = (rest_start + parts.start(3), rest_start + parts.end(3))
        return ScanItem(kind, line, start, end, parts[1], parameters=parameters, body=parts[3], span=span)
    return None


def _include_guard(items: list[ScanItem]) -> str | None:
    negated = len(items) > 2 and items[0].kind == "if" and _NEGATED.fullmatch(items[0].subject)
    if not negated or (items[1].kind, items[1].subject) != ("define", negated[1]):
        return None
    depth = 0
    for item in items:
        depth += (item.kind == "if") - (item.kind == "endif")
        if depth == 0 or (depth == 1 and item.kind in ("else", "elif")):
            return negated[1] if item is items[-1] else None
    return None


def scan(content: bytes) -> Scan:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    source = content.decode("latin-1")
    text = _COMMENT_OR_LITERAL.sub(_blanked, _normalized(source)) + "\n"
    items: list[ScanItem] = []
    once, position, line = False, 0, 1
    lines = text.replace(CONTINUATION, "\n")
    for match in _DIRECTIVE.finditer(f"\n{text}#"):  # the last match ends the last block of code
        start, end = match.span()
        if start > position and (code := _NOT_BLANK.search(text, position, start)):
            first = code.start()
            items.append(ScanItem("code", line + lines.count("\n", position, first), first, start))
        hash_sign = match.start(1) - 1
        line += lines.count("\n", position, hash_sign)
        if item := _directive(match, source, line, hash_sign):
            items.append(item)
        elif match[2] == "pragma" and match[3].rstrip() == "once":
            once = True
        line += lines.count("\n", hash_sign, end)
        position = end
    guard = _include_guard(items)
    items = items[1:-1] if guard else items
    return Scan(text, tuple(items), once or bool(guard), guard, hash(source), _distinct_names(text))

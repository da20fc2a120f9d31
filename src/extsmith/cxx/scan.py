"""Splits a file into directives and stretches of code. The result depends on its content alone."""

from __future__ import annotations

import re
import string
from dataclasses import dataclass
from typing import NamedTuple

# Each alternative opens with a literal, which lets the engine skip ahead to the next candidate.
_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n\\]*(?:\\\n?[^\n\\]*)*
      | /\*(?s:.*?)(?:\*/|\Z)
      | \#[ \t]*(?:include|import)\w*[ \t]*"[^"\n]*"
      | "(?:(?<=include\(")|(?<=include[ ]\(")|(?<=include\([ ]"))[^"\n]*"(?P<header>)
      | "(?<=R")(?P<fence>[^\s()\\"]{0,16})\((?s:.*?)(?:\)(?P=fence)"|\Z)
      | "[^"\\\n]*(?:\\(?s:.)[^"\\\n]*)*"?
      | '(?:(?<![0-9a-fA-F]')|(?<=u8')|(?<=case'))(?:[^'\\\n]|\\.){1,10}'""",
    re.VERBOSE,
)
_DIRECTIVE = re.compile(r"\n[ \t\f\v]*#(?:[ \t]|\\\n)*(\w*)([^\n\\]*(?:\\\n?[^\n\\]*)*)")
_NOT_BLANK = re.compile(r"[^ \t\n\\\f]")
_HEADER = re.compile(r'<([^>]+)>|"([^"]+)"')
_DEFINITION = re.compile(r"(\w+)(?:\(([^)]*)\))?(.*)", re.DOTALL)
_NEGATED = re.compile(r"!\s*defined\s*\(?\s*(\w+)\s*\)?")
_WORD_BYTES = (string.ascii_letters + string.digits + "_:.").encode()
_TO_WORDS = bytes(byte if byte in _WORD_BYTES else 32 for byte in range(256))
_OF_A_LIBRARY = re.compile(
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


class ScanItem(NamedTuple):
    kind: str  # "code", or a directive: if, elif, else, endif, include, define, undef, error
    line: int
    start: int  # in Scan.text
    end: int
    subject: str = ""  # a condition, a header or a macro's name
    quoted: bool = False
    parameters: tuple[str, ...] | None = None
    body: str = ""


@dataclass(frozen=True, eq=False)
class Scan:
    text: str  # with comments and the insides of literals gone, and each line where it was
    items: tuple[ScanItem, ...]
    once: bool  # it has #pragma once, or a guard, which `items` leaves out
    guard: str | None
    names: frozenset[str]  # those that look like a library's; a member has a dot before it


def _blanked(found: re.Match[str]) -> str:
    token = found[0]
    if token[0] == "#" or found.lastgroup == "header":
        return token
    is_letter = token[0] == "'" and len(token) == 3 and token[1].isalnum()
    blank = token if is_letter else " " if token[0] == "/" else '""'
    return blank + "\\\n" * token.count("\n") if "\n" in token else blank


def _library_names(code: str) -> frozenset[str]:
    """Splitting is ten times as fast as a pattern, which then meets each distinct word only once."""
    spaced = code.encode("ascii", "replace").replace(b"->", b".").replace(b".", b" .").translate(_TO_WORDS)
    words = b" " + b" ".join(set(spaced.split()))
    return frozenset(_OF_A_LIBRARY.findall(words.decode()))


def _directive(kind: str, rest: str, line: int, start: int, end: int) -> ScanItem | None:
    if kind in ("ifdef", "ifndef", "elifdef", "elifndef"):
        name = re.match(r"\w*", rest)
        condition = f"{'!' * kind.endswith('ndef')}defined({name[0] if name else ''})"
        return ScanItem("if" if kind[0] == "i" else "elif", line, start, end, condition)
    if kind in ("if", "elif", "else", "endif", "undef", "error"):
        return ScanItem(kind, line, start, end, rest)
    if kind in ("include", "import"):
        header = _HEADER.match(rest)  # without a match it is computed, and its subject empty
        path = (header[1] or header[2]).strip().replace("\\", "/") if header else ""
        return ScanItem("include", line, start, end, path, quoted=bool(header and header[2]))
    if kind == "define" and (parts := _DEFINITION.match(rest)):
        listed = None if parts[2] is None else tuple(filter(None, map(str.strip, parts[2].split(","))))
        return ScanItem(kind, line, start, end, parts[1], parameters=listed, body=parts[3].strip())
    return None


def _guard(items: list[ScanItem]) -> str | None:
    negated = len(items) > 2 and items[0].kind == "if" and _NEGATED.fullmatch(items[0].subject)
    if not negated or (items[1].kind, items[1].subject) != ("define", negated[1]):
        return None
    depth = 0
    for item in items:
        depth += (item.kind == "if") - (item.kind == "endif")
        if depth == 0 or (depth == 1 and item.kind in ("else", "elif")):
            return negated[1] if item is items[-1] else None
    return None


def scan(source: str) -> Scan:
    text = "\n" + _COMMENT_OR_LITERAL.sub(_blanked, source)
    items: list[ScanItem] = []
    once, position, line = False, 0, 0

    def add_code(end: int) -> None:
        if _NOT_BLANK.search(text, position, end):
            items.append(ScanItem("code", line, position, end))

    for found in _DIRECTIVE.finditer(text):
        start, end = found.span()
        if start > position:
            add_code(start)
        line += text.count("\n", position, start + 1)
        rest = found[2].replace("\\\n", " ").strip()
        once = once or (found[1] == "pragma" and rest == "once")
        if item := _directive(found[1], rest, line, start + 1, end):
            items.append(item)
        line += text.count("\n", start + 1, end)
        position = end
    add_code(len(text))
    guard = _guard(items)
    return Scan(
        text, tuple(items[1:-1] if guard else items), once or bool(guard), guard, _library_names(text)
    )

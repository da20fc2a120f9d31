"""Inspects the text around a name without tokenizing it: whether it is declared there, and what encloses it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from extsmith.cxx.lexer import CONTINUATION, ScanItem

_LOOK_BACK = 60_000  # characters
_NOT_TYPES = (
    "return",
    "else",
    "case",
    "throw",
    "new",
    "delete",
    "goto",
    "do",
    "sizeof",
    "extern",
    "const",
    "static",
)
_STATEMENT_END = re.compile(r"[;}]|^[ \t]*#.*\n", re.MULTILINE)
_BRACKET = re.compile(r"[(){};]")


def positions(name: str, text: str, item: ScanItem) -> Iterator[int]:
    word = name.removeprefix(".")
    position = text.find(word, item.start, item.end)
    while position >= 0:
        before, after = text[position - 1], text[position + len(word) : position + len(word) + 1]
        is_member = before == "." or text[position - 2 : position] == "->"
        if not (before.isalnum() or after.isalnum() or "_" in (before, after)) and is_member == (
            name[0] == "."
        ):
            yield position - is_member
        position = text.find(word, position + 1, item.end)


def declares(text: str, name: str) -> bool:
    for position in positions(name, text, ScanItem("code", 1, 0, len(text))):
        before = text[max(0, position - 200) : position].replace(CONTINUATION, " ").rstrip()
        if before.endswith((";", "(", "=", ")")) or (before.endswith(("{", ",")) and "enum" not in before):
            continue
        after = text[position + len(name) : position + len(name) + 40].lstrip()
        last = re.search(r"\b(\w+)$|>$", before.rstrip(" \t\n*&")[-40:])
        statement = _STATEMENT_END.split(before)[-1]
        line = text[text.rfind("\n", 0, position) + 1 : position].rpartition(CONTINUATION)[2].lstrip()
        if line.startswith("#") or (before.endswith("::") and not re.search(r"\busing\s+[\w:]+$", before)):
            continue
        follows_a_directive = not line and before.rpartition("\n")[2].lstrip().startswith("#")
        is_expression = re.search(r"(=|\breturn\b|\()[^,{]*$", statement) and not re.search(r"\w\s+$", line)
        if (
            (
                last
                and last[1] not in _NOT_TYPES
                and not follows_a_directive
                and not is_expression
                and not re.match(r"[\w*&]", after)
            )
            or (last and last[1] in ("struct", "class", "namespace"))
            or re.search(r"\benum\b[^;()]*[{,]$|\busing\s+[\w:]+::$", statement)
            or (before.endswith("}") and after.startswith(";"))
        ):
            return True
    return False


def is_on_a_tensor(text: str, position: int) -> bool:
    """Whether the object before the dot was last declared as a Tensor."""
    receiver = re.search(r"(?<![\w.>])\w+$", text[max(0, position - 60) : position])
    before = text[max(0, position - 20_000) : position]
    types = re.findall(rf"([\w>]+)[\s&]+{receiver[0]}\s*[,)=;]", before) if receiver else []
    return bool(types) and types[-1] == "Tensor"


def enclosing(text: str, position: int, floor: int) -> tuple[list[str], str]:
    """The functions and macros whose arguments contain a position, and the head of the template around it."""
    start = max(floor, position - _LOOK_BACK)
    opened: list[tuple[int, int]] = []
    statement = start
    for found in _BRACKET.finditer(text, start, position):
        if found[0] in "({":
            opened.append((statement, found.start()))
        elif found[0] != ";" and opened:
            opened.pop()
        statement = found.end() if found[0] in "{};" else statement
    callers = [re.search(r"(\w*)\s*$", text[max(0, at - 80) : at]) for _, at in opened if text[at] == "("]
    headings = [text[max(begun, at - 2000) : at] for begun, at in opened if text[at] == "{"]
    template = next((heading for heading in headings if "template" in heading), "")
    return [caller[1] for caller in callers if caller], template


def may_drop_an_argument(macro: ScanItem) -> bool:
    for parameter in macro.parameters or ():
        name = "__VA_ARGS__" if parameter == "..." else parameter.rstrip(". ")
        if not re.search(rf"(?<![#\w])(?<!# ){re.escape(name)}\b(?!\s*##)", macro.body):
            return True
    return False

"""Estimates how much device code a file makes the compiler generate, from its unpreprocessed source."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from extsmith.cxx.lexer import Scan, tokens
from extsmith.knowledge.files import table
from extsmith.mend.cxx.functions import function_around
from extsmith.mend.cxx.stream import Stream, is_name

_DEVICE_WORD = re.compile(r"__global__|__device__|\w*(DEVICE|DEVICE_INLINE|GLOBAL)")
_MAX_CALL_DEPTH = 40


@dataclass
class _Definition:
    """A function or a macro, or all the code of a file that is outside functions."""

    device_tokens: int = 0
    is_generic: bool = True  # a template or a macro, which costs nothing until it is used
    uses: Counter[str] = field(default_factory=Counter)


@lru_cache(maxsize=4096)
def _dispatch_count(name: str) -> int:
    rows = table("compile_costs")["dispatch"].items() if name.isupper() else ()
    return next((count for pattern, count in rows if re.fullmatch(pattern, name)), 1)


def _uses(code: Stream, positions: Iterable[int]) -> Counter[str]:
    """Counts calls and instantiations, each as often as the dispatch macros around it repeat it."""
    uses = Counter[str]()
    enclosing = [(len(code), 1)]  # where a macro's arguments end, and the count inside them
    for at in positions:
        while at > enclosing[-1][0]:
            enclosing.pop()
        name, count = code[at], enclosing[-1][1]
        if is_name(name) and code[at + 1] in ("(", "<"):
            uses[name] += count
            if (repeats := _dispatch_count(name)) > 1:
                enclosing.append((code.partner.get(at + 1, at), count * repeats))
    return uses


def _read_definitions(scan: Scan) -> dict[str, _Definition]:
    found: dict[str, _Definition] = {}
    for item in scan.items:
        if item.kind == "define" and item.parameters is not None:
            body = Stream(tokens(scan.text, *item.span))
            size = len(body) if "__global__" in body.texts else 0
            found[item.subject] = _Definition(size, uses=_uses(body, range(len(body))))
    parts = (item for item in scan.items if item.kind == "code")
    code = Stream([token for part in parts for token in tokens(scan.text, part.start, part.end)])
    outside, at = list[int](), 0
    while at < len(code):
        if code[at] != "{" or at not in code.partner or not (function := function_around(code, at + 1)):
            outside.append(at)
            at += 1
            continue
        while outside and outside[-1] >= function.head.stop - 1:  # its own name is no use of it
            outside.pop()
        head = code.texts[function.head.start : function.head.stop]
        size = len(function.body) if any(map(_DEVICE_WORD.fullmatch, head)) else 0
        is_generic = bool(size) or not {"template", "inline"}.isdisjoint(head)
        definition = _Definition(size, is_generic, _uses(code, function.body))
        if function.name not in found or size > found[function.name].device_tokens:
            found[function.name] = definition
        at = max(function.body.stop, at + 1)
    found[""] = _Definition(is_generic=False, uses=_uses(code, outside))
    return found


class KernelSizes:
    """For the files of one project. Each header is read once."""

    def __init__(self) -> None:
        self._definitions: dict[Scan, dict[str, _Definition]] = {}

    def of(self, source: Scan, headers: list[Scan]) -> int:
        """Tokens of device code, counted once for each instantiation and each inlined call."""
        known: dict[str, _Definition] = {}
        for scan in (*headers, source):
            if scan not in self._definitions:
                self._definitions[scan] = _read_definitions(scan)
            known |= self._definitions[scan]
        sizes: dict[str, int] = {}

        def size_of(name: str, depth: int = 0) -> int:
            if name not in sizes and depth < _MAX_CALL_DEPTH:
                sizes[name] = 0  # for recursion
                used = ((other, count) for other, count in known[name].uses.items() if other in known)
                sizes[name] = known[name].device_tokens + sum(
                    count * size_of(other, depth + 1) for other, count in used if known[other].is_generic
                )
            return sizes.get(name, 0)

        return sum(size_of(name) for name, own in self._definitions[source].items() if not own.is_generic)

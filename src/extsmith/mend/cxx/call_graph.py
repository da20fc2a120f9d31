"""Follows a place in device code back through its callers to the launches, to see if whole warps reach it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from functools import cached_property

from extsmith.cxx.conditions import integer
from extsmith.mend.cxx.file import CxxFile, is_declaration
from extsmith.mend.cxx.functions import CxxFunction, function_around, is_in_template
from extsmith.mend.cxx.lanes import ASSEMBLY, CONTROL, WARP, Lanes, is_built_in
from extsmith.mend.cxx.project import CxxProject
from extsmith.mend.cxx.stream import Stream, is_name
from extsmith.mend.cxx.variables import ASSIGNS, CONSTANT, INTEGERS, NUMBER_WORDS, OPERATORS, STEPS

_MAX_DEPTH = 12  # of calls, and of constants that are made of others
_ENDS_THREAD = re.compile(r'\basm\b[^;]*"[^"]*\bexit\b|__asm[^;]*"[^"]*\bexit\b')
_Place = tuple[CxxFile, Stream, int]


def _opener_after(stream: Stream, name: int) -> int | None:
    """The `(` of a call or the `<<<` of a launch, past any template arguments."""
    at = name + 1
    if stream[at] == "<" and stream[at + 1] != "<":
        closers = (n for n in range(at, at + 64) if stream[n] == ">" and stream.template_opener(n) == at)
        at = next(closers, name) + 1
    return at if stream[at] == "(" or stream.spelling(range(at, at + 3)) == "<<<" else None


def _threads_of_launch(code: Stream, name: int) -> range | None:
    """The second value between `<<<` and `>>>`."""
    at, commas = _opener_after(code, name), []
    if at is None or code[at] != "<":
        return None
    while code[at] not in ("", ";") and code.spelling(range(at, at + 3)) != ">>>":
        commas += [at] * (code[at] == ",")
        at = code.after(at)
    return range(commas[0] + 1, [*commas, at][1]) if commas else None


def _type_before(code: Stream, at: int) -> set[str]:
    first = at
    while first and (is_name(code[first - 1]) or code[first - 1] == "::"):
        first -= 1
    return set(code.texts[first:at]) - {"static", "inline"}


class CallGraph:
    """All of a project's C++, since a function may be called or launched from any file."""

    def __init__(self, project: CxxProject, *, has_all_callers: bool = True) -> None:
        self.project = project
        self._has_all_callers = has_all_callers
        self._lanes: dict[tuple[str, int], Lanes | None] = {}
        self._macro_words: dict[str, frozenset[str] | None] = {}
        self._places_of: dict[str, list[_Place]] = {}

    def _places(self, name: str) -> list[_Place]:
        if name not in self._places_of:
            files = (file for file in self.project.files if name in file.words)
            streams = ((file, stream) for file in files for stream in (file.code, *file.macro_bodies))
            self._places_of[name] = [
                (file, stream, at) for file, stream in streams for at in stream.places(name)
            ]
        return self._places_of[name]

    def macro_words(self, name: str) -> frozenset[str] | None:
        """Every word that a macro may expand to, except its parameters. None if the name is not a macro."""
        if name not in self._macro_words:
            self._macro_words[name] = None
            bodies = self.project.macro_bodies(name)
            words = {word for body in bodies for word in body.texts if word not in body.parameters}
            for body in bodies:
                if body.texts.count("{") != body.texts.count("}"):
                    words.add("goto")  # what it opens or closes cannot be followed
                if any(t == "*" and body[at - 1] in ("", "(", *OPERATORS) for at, t in enumerate(body.texts)):
                    words.add("->")  # it reads memory
            if bodies:
                self._macro_words[name] = frozenset(words.union(*(self.macro_words(w) or () for w in words)))
        return self._macro_words[name]

    def _globals(self, name: str) -> list[tuple[Stream, int]]:
        """The declarations of a variable outside functions and classes."""
        return [
            (code, at)
            for _, code, at in self._places(name)
            if not code.macro
            and is_name(code[at - 1])
            and code[at + 1] in ("=", ";", "{", "(", "[")
            and code[code.parent[at]] in ("", "{")
            and not function_around(code, at)
        ]

    def is_constant(self, name: str) -> bool:
        types = [_type_before(code, at) if code[at + 1] == "=" else set() for code, at in self._globals(name)]
        return bool(types) and all(words & CONSTANT and words <= NUMBER_WORDS for words in types)

    def _functions(self, name: str) -> list[tuple[Stream, int]]:
        places = ((code, at) for _, code, at in self._places(name) if code[at + 1] == "(" and not code.macro)
        return [
            (code, at) for code, at in places if is_declaration(code, at) and not function_around(code, at)
        ]

    def is_function(self, name: str) -> bool:
        return bool(self._functions(name))

    def takes_values(self, function: str) -> bool:
        declared = self._functions(function)
        return bool(declared) and all(
            "&" not in code.spelling(range(at, code.after(at + 1))) for code, at in declared
        )

    # Numbers that are known before the program runs

    def _initial_values(self, code: Stream, at: int) -> list[tuple[Stream, range]] | None:
        """The initial value of a name at each of its declarations. None if it may have been changed since."""
        name, function = code[at], None if code.macro else function_around(code, at)
        if bodies := self.project.macro_bodies(name):
            is_closed = all(len(body) == 1 or body.after(0) == len(body) for body in bodies)
            return [(body, range(len(body))) for body in bodies] if is_closed else None
        if code.macro and (name in code.parameters or not self.is_constant(name)):
            return None
        whole = range(function.head.start, function.body.stop) if function else ()
        mentions = [n for n in whole if code[n] == name and code[n - 1] not in (".", "->")]
        declared = [(code, n) for n in mentions if _type_before(code, n) - {"return", "else"}]
        if declared and function and all(code.parent[n] >= function.body.start for _, n in declared):
            others = (n for n in mentions if (code, n) not in declared)
            is_const = all(_type_before(code, n) & CONSTANT for _, n in declared)
            if not is_const and not all(self._is_read(code, n) for n in others):
                return None
        else:
            is_parameter, declared = bool(declared), self._globals(name)
            is_hidden = is_parameter or any(code[n + 1] in ("=", "(", "{") for n in mentions)
            if is_hidden or not all(_type_before(*place) & CONSTANT for place in declared):
                return None
        found = []
        for stream, n in declared:
            if not _type_before(stream, n) <= INTEGERS | CONSTANT | {"dim3", "auto", "std", "::"}:
                return None
            end = n + 1
            while stream[end] not in ("", ";", ",", ")"):
                end = stream.after(end)
            found.append((stream, range(n + 1 + (stream[n + 1] == "="), end)))
        return found

    def _is_read(self, code: Stream, at: int) -> bool:
        last = at + 2 * (code[at + 1] == ".")
        before, after = code[at - 1], code[last + 1]
        if before in STEPS | {"&", ">"} or after in ASSIGNS | STEPS:  # `>` as in `stream >> size`
            return False
        opener = code.parent[at]
        is_launched = code[opener] == "{" and before == after == ","
        is_passed = code[opener] == "(" and (code[opener - 1] == "dim3" or is_built_in(code[opener - 1]))
        return bool({before, after} & OPERATORS) or is_launched or is_passed

    def _sizes(self, code: Stream, stretch: range, depth: int = 0) -> set[tuple[int, ...]] | None:
        """Each value that a number or a dim3 may have. None where that is not known."""
        if not stretch or depth > _MAX_DEPTH:
            return None
        stretch = stretch[code[stretch.start] == "dim3" :]
        if code[stretch.start] in ("(", "{") and code.after(stretch.start) == stretch.stop:
            parts = [self._sizes(code, argument, depth + 1) for argument in code.arguments(stretch.start)]
            if len(parts) == 1:
                return parts[0]
            known = [min(part)[0] for part in parts if part and len(part) == 1]
            return {tuple(known)} if parts and len(known) == len(parts) else None
        if len(stretch) == 1 and is_name(word := code[stretch.start]):
            if word in ("warpSize", "C10_WARP_SIZE"):
                return {(WARP,)}
            values = [
                self._sizes(*value, depth + 1) for value in self._initial_values(code, stretch.start) or ()
            ]
            return set().union(*filter(None, values)) if values and all(values) else None
        if len(stretch) == 1:
            return None if (value := integer(code[stretch.start])) is None else {(value,)}
        factors = [self.number(code, at, depth + 1) for at in stretch[::2]]
        is_product = all(code[at] == "*" for at in stretch[1::2]) and None not in factors
        return {(math.prod(factor or 0 for factor in factors),)} if is_product else None

    def number(self, code: Stream, at: int, depth: int = 0) -> int | None:
        sizes = self._sizes(code, range(at, at + 1), depth) or set()
        return min(sizes)[0] if len(sizes) == 1 and len(min(sizes)) == 1 else None

    # Callers and launches

    def _mentions(self, name: str) -> list[_Place]:
        return [
            (file, stream, at)
            for file, stream, at in self._places(name)
            if stream.macro or function_around(stream, at) or not is_declaration(stream, at)
        ]

    def _blocks(self, kernel: str) -> Iterator[tuple[int, ...] | None]:
        """The size of the blocks of each launch."""
        for _, code, at in self._mentions(kernel):
            threads = _threads_of_launch(code, at)
            yield from (threads and self._sizes(code, threads)) or [None]

    def _of_kernel(self, code: Stream, kernel: CxxFunction) -> Lanes | None:
        blocks = list(self._blocks(kernel.name))
        if (self._has_all_callers and not blocks) or any(
            not block or math.prod(block) % WARP for block in blocks
        ):
            return None
        in_rows = all(block and block[0] % WARP == 0 for block in blocks)
        return Lanes(code, kernel, range(len(kernel.parameters)), self, in_rows=in_rows)

    def _of_called(self, code: Stream, function: CxxFunction, depth: int) -> Lanes | None:
        calls, uniform, in_rows = self._mentions(function.name), set(range(len(function.parameters))), True
        if (self._has_all_callers and not calls) or not all(self.all_reach(*c, depth + 1) for c in calls):
            return None
        for file, stream, at in calls:
            opener, caller = _opener_after(stream, at), None if stream.macro else function_around(stream, at)
            if opener is None:
                return None
            lanes, given = caller and self._lanes_of(file, caller, depth), stream.arguments(opener)
            if lanes and len(given) == len(function.parameters):
                uniform &= {number for number, argument in enumerate(given) if lanes.is_uniform(argument)}
            else:
                uniform.clear()
            in_rows &= bool(lanes and lanes.in_rows)
        return Lanes(code, function, uniform, self, in_rows=in_rows)

    def _lanes_of(self, file: CxxFile, function: CxxFunction, depth: int) -> Lanes | None:
        """None unless every lane enters the function."""
        key = (file.name, function.body.start)
        if key not in self._lanes:
            self._lanes[key] = None  # for a function that calls itself
            if function.is_kernel:
                self._lanes[key] = self._of_kernel(file.code, function)
            elif (
                not function.is_member
                and "operator" not in file.code.texts[function.head.start : function.head.stop]
            ):
                self._lanes[key] = self._of_called(file.code, function, depth)
        return self._lanes[key]

    @cached_property
    def _ends_threads(self) -> bool:
        with_assembly = (file for file in self.project.files if not file.words.isdisjoint(ASSEMBLY))
        return any(_ENDS_THREAD.search(self.project.listing.tree.text(file.name)) for file in with_assembly)

    def all_reach(self, file: CxxFile, stream: Stream, at: int, depth: int = 0) -> bool:
        if depth > _MAX_DEPTH or self._ends_threads:
            return False
        if stream.macro:
            uses, words = self._places(stream.macro), self.macro_words(stream.macro) or frozenset()
            is_straight = words.isdisjoint((*CONTROL, "return", "goto", "[")) and not any(
                word.isupper() and len(word) > 1 and self.macro_words(word) is None for word in words
            )
            is_used = bool(uses) or not self._has_all_callers
            return is_straight and is_used and all(self.all_reach(*use, depth + 1) for use in uses)
        function = function_around(stream, at)
        lanes = function and self._lanes_of(file, function, depth)
        return bool(lanes and lanes.all_reach(at))

    def is_instantiated(self, stream: Stream, at: int, seen: set[str] | None = None) -> bool:
        """A call in a template is not looked up unless plain code leads to that template."""
        function = None if stream.macro else function_around(stream, at)
        if not stream.macro and not (function and is_in_template(stream, at)):
            return True
        name, seen = function.name if function else stream.macro or "", set() if seen is None else seen
        if name in seen:
            return False
        seen.add(name)
        return any(self.is_instantiated(code, use, seen) for _, code, use in self._mentions(name))

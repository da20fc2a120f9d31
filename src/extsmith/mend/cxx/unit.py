"""One C++ file: which of its lines the compiler may see, and the tokens there."""

from __future__ import annotations

import bisect
import re
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from extsmith.cxx.conditions import Macro, Macros, evaluate, expand, names_in
from extsmith.mend.cxx.lexer import Directive, Stream, Token, directives, is_name, tokens
from extsmith.mend.cxx.predefined import Predefined
from extsmith.mend.draft import Document, Span

HOST = 0  # the pass in which __CUDA_ARCH__ is not defined
_OPENS, _SWITCHES = ("if", "ifdef", "ifndef"), ("elif", "else", "elifdef", "elifndef")
# A branch on such a macro is the author's own answer to versions, even where its value is not known.
_ABOUT_VERSIONS = re.compile(
    r"VERSION|(OLD|LEGACY|NEW)_(PY)?(TORCH|CUDA|ATEN|API)|(TORCH|CUDA)_?(V?\d|LEGACY|OLD)"
)
_PERHAPS = Macro(None, sure=False)
_DEFINED = re.compile(r"\bdefined\W+\w+")
_BEFORE_A_USE = frozenset(("return", "else", "do", "new", "throw", "case", "co_return", "and", "or", "not"))


class Include(NamedTuple):
    path: str
    quoted: bool
    directive: Directive
    span: Span  # of the path with its quotes


class Definition(NamedTuple):
    name: str
    macro: Macro
    directive: Directive
    body: list[Token]


@dataclass
class _Branching:
    outer: bool | None
    taken: bool | None
    by_version: bool = False


def _borrowed(condition: str, own: Macros, outside: Predefined) -> dict[str, Macro | None]:
    """The macros of the project's other files that it expands. Whether those are included is not known."""
    found: dict[str, Macro | None] = {}
    seen, waiting = set[str](), list(names_in(_DEFINED.sub("", condition)))
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            if name not in outside.fixed and (
                macro := own[name] if name in own else outside.project_macro(name)
            ):
                found[name] = macro
                waiting += names_in(macro.body or "")
    return found


def _spelt(row: list[Token]) -> str:
    """Without comments. Tokens that touch still do, since `<<` is two of them."""
    return "".join(
        " " * (before.end < token.start) + token.text
        for before, token in zip(row[:1] + row, row, strict=False)
    )


def _both(first: bool | None, second: bool | None) -> bool | None:
    return False if False in (first, second) else first and second


def _negated(value: bool | None) -> bool | None:
    return None if value is None else not value


class CxxFile:
    def __init__(
        self,
        document: Document,
        macros: Callable[[CxxFile], Predefined],
        archs: tuple[int, ...],
        kept: Mapping[int, Collection[int]] | None = None,
    ) -> None:
        """`kept` has the lines that a real preprocessor kept in each pass. Then no #if is evaluated here."""
        self._kept = kept
        self.document = document
        self.name = document.name
        self.text = document.text
        self.directives = list(directives(self.text))
        self._ends = [directive.end for directive in self.directives]
        self._macros = macros
        self._declared: dict[str, bool] = {}
        self._passes = (HOST, *archs)

    @cached_property
    def words(self) -> frozenset[str]:
        """Those in comments too. A rule need not read a file that lacks its words."""
        return frozenset(re.findall(r"[A-Za-z_]\w*", self.text, re.ASCII))

    def _words_of(self, directive: Directive) -> list[str]:
        return [token.text for token in tokens(self.text, directive.body, directive.end)]

    @cached_property
    def all_definitions(self) -> Mapping[int, Definition]:
        """By the number of the directive, in dead branches too."""
        found = {}
        for number, directive in enumerate(self.directives):
            row = tokens(self.text, directive.body, directive.end) if directive.keyword == "define" else []
            if not row:
                continue
            parameters, body = None, row[1:]
            if body and body[0].text == "(" and body[0].start == row[0].end:
                closer = next((at for at, token in enumerate(body) if token.text == ")"), len(body))
                parameters = tuple(token.text for token in body[1:closer] if token.text != ",")
                body = body[closer + 1 :]
            macro = Macro(_spelt(body), parameters)
            found[number] = Definition(row[0].text, macro, directive, body)
        return found

    @cached_property
    def guard(self) -> Directive | None:
        """The `#define` of an include guard, or the `#pragma once`."""
        first, second = self.directives[:1], self.all_definitions.get(1)
        if first and first[0].keyword == "pragma" and self._words_of(first[0]) == ["once"]:
            return first[0]
        if first and first[0].keyword == "ifndef" and second and self._words_of(first[0]) == [second.name]:
            return second.directive if second.macro.body in ("", "1") else None
        return None

    def _condition(
        self, directive: Directive, own: dict[str, Macro | None], outside: Predefined
    ) -> tuple[bool | None, bool]:
        """Its value, and whether it is unknown because of a macro that tells versions apart."""
        if directive.keyword == "else" or (directive is self.directives[0] and self.guard):
            return True, False
        row = tokens(self.text, directive.body, directive.end)
        condition = _spelt(row)
        if directive.keyword.endswith("def"):
            condition = f"{'!' * directive.keyword.endswith('ndef')}defined {_spelt(row[:1])}"
        value = evaluate(expand(condition, ChainMap(own, _borrowed(condition, own, outside))), outside.answer)

        def is_unknown(name: str) -> bool:
            return (
                bool((macro := own[name]) and not macro.sure)
                if name in own
                else outside.is_defined(name) is None
            )

        versions = filter(_ABOUT_VERSIONS.search, names_in(condition))
        return value, value is None and any(map(is_unknown, versions))

    def _walk(self, arch: int) -> Iterator[tuple[bool, bool]]:
        """After each directive: whether the compiler may see the code, and whether it is ours to mend."""
        outside, stack = self._macros(self), list[_Branching]()
        own = {"__CUDA_ARCH__": Macro(str(arch)) if arch else None}
        seen: bool | None = True
        for number, directive in enumerate(self.directives):
            if directive.keyword in _OPENS:
                stack.append(_Branching(seen, taken=False))
            if stack and directive.keyword in (*_OPENS, *_SWITCHES):
                branching = stack[-1]
                value, by_version = self._condition(directive, own, outside)
                seen = _both(branching.outer, _both(_negated(branching.taken), value))
                branching.taken = _negated(_both(_negated(branching.taken), _negated(value)))
                branching.by_version |= by_version
            elif stack and directive.keyword == "endif":
                seen = stack.pop().outer
            elif seen is not False and (definition := self.all_definitions.get(number)):
                own[definition.name] = definition.macro if seen else _PERHAPS
            elif seen is not False and directive.keyword == "undef":
                own["".join(self._words_of(directive))] = None if seen else _PERHAPS
            yield seen is not False, seen is not False and not any(one.by_version for one in stack)

    @cached_property
    def _stretches(self) -> list[tuple[bool, frozenset[int]]]:
        """Before the first directive and after each: may it be seen, and the passes in which it is mended."""
        if self._kept is not None:
            taken = {arch: self._branches_taken(lines) for arch, lines in self._kept.items()}
            passes = (frozenset(arch for arch in taken if each in taken[arch]) for each in self._branches)
            return [(bool(each), each) for each in passes]
        differ = "__CUDA_ARCH__" in self.text
        walks = [list(self._walk(arch)) for arch in self._passes[: None if differ else 1]]
        walks *= 1 if differ else len(self._passes)
        stretches = [(True, frozenset(self._passes))]
        for states in zip(*walks, strict=True):
            ours = frozenset(arch for arch, state in zip(self._passes, states, strict=True) if state[1])
            stretches.append((any(state[0] for state in states), ours))
        return stretches

    def _branches_taken(self, lines: Collection[int]) -> set[tuple[int, ...]]:
        innermost = {self.branches_at(self.document.start_of_line(line)) for line in lines} | {()}
        return {path[:depth] for path in innermost for depth in range(len(path) + 1)}

    def passes_at(self, offset: int) -> frozenset[int]:
        """The values of __CUDA_ARCH__ with which this place is compiled. Empty where it is left alone."""
        return self._stretches[bisect.bisect_right(self._ends, offset)][1]

    def branches_at(self, offset: int) -> tuple[int, ...]:
        """The numbers of the directives that open the branches around a place."""
        return self._branches[bisect.bisect_right(self._ends, offset)]

    @cached_property
    def _branches(self) -> list[tuple[int, ...]]:
        found: list[tuple[int, ...]] = [()]
        for number, directive in enumerate(self.directives):
            outer = found[-1][:-1] if directive.keyword in (*_SWITCHES, "endif") else found[-1]
            found.append((*outer, number) if directive.keyword in (*_OPENS, *_SWITCHES) else outer)
        return found

    @cached_property
    def includes(self) -> list[Include]:
        """Those that the compiler may see."""
        found = []
        for number, directive in enumerate(self.directives):
            if (header := directive.included) and self._stretches[number][0]:
                path = re.sub(r"[/\\]+", "/", header.text[1:-1].strip())
                found.append(Include(path, header.text[0] == '"', directive, Span(header.start, header.end)))
        return found

    @cached_property
    def definitions(self) -> list[Definition]:
        return [one for number, one in self.all_definitions.items() if self._stretches[number][0]]

    @cached_property
    def code(self) -> Stream:
        """All that the compiler may see outside directives."""
        ends = [*(directive.start for directive in self.directives), len(self.text)]
        row: list[Token] = []
        for start, end, (seen, _) in zip([0, *self._ends], ends, self._stretches, strict=True):
            row += tokens(self.text, start, end) if seen and end > start else ()
        return Stream(row)

    @cached_property
    def macro_bodies(self) -> list[Stream]:
        return [
            Stream(one.body, one.name, one.macro.parameters or ()) for one in self.definitions if one.body
        ]

    def uses(self, names: Callable[[str], object] | frozenset[str]) -> Iterator[tuple[Stream, int]]:
        """Each place where one of the names stands in code that is ours to mend."""
        wanted = self.words & names if isinstance(names, frozenset) else set(filter(names, self.words))
        wanted = {word for word in wanted if self._stands_in_our_code(word)}
        for stream in (self.code, *self.macro_bodies) if wanted else ():
            for at in sorted(at for word in wanted - set(stream.parameters) for at in stream.places(word)):
                if self.passes_at(stream.tokens[at].start):
                    yield stream, at

    def _stands_in_our_code(self, word: str) -> bool:
        """A quick look, to spare the tokens of a file that has it only in dead branches and line comments."""
        for found in re.finditer(rf"{word}\b", self.text):
            line = self.text[self.text.rfind("\n", 0, found.start()) + 1 : found.start()]
            if self.passes_at(found.start()) and (
                not line.lstrip().startswith("//") or "\r" in line or "*/" in line
            ):
                return True
        return False

    def declares(self, name: str) -> bool:
        """Whether the file gives the name a meaning of its own: a macro, a type or a function."""
        if name not in self.words:
            return False
        if name not in self._declared:
            is_macro = any(definition.name == name for definition in self.definitions)
            self._declared[name] = is_macro or any(
                is_declaration(self.code, at) for at in self.code.places(name)
            )
        return self._declared[name]


def is_declaration(code: Stream, at: int) -> bool:
    before, following = code[at - 1], code[at + 1]
    if before in ("struct", "class", "enum", "union"):
        return following in ("{", ":", "final")
    if following == "=":
        return before == "using"
    if following == "(":
        if is_name(before):
            return before not in _BEFORE_A_USE
        return before in ("*", "&", ">") and code[code.after(at + 1)] in ("{", "const", "noexcept")
    if following != ";":
        return False
    first = at
    while first > 0 and code[first - 1] not in (";", "{", ")") and at - first < 60:
        first = code.partner.get(first - 1, first - 1) if code[first - 1] == "}" else first - 1
    return "typedef" in code.texts[first:at]

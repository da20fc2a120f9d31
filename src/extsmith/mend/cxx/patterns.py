"""Matches a sequence of tokens with placeholders, such as `$type.zeros($$sizes)`.

`$name` is one argument, or at the start the object of a member call. `$$name` is several arguments.
`$tensor` is only what is declared as a tensor. `$type` is only what torch 0.4 called a Type,
and gives the replacement its `$options` too.
A leading qualified name also matches where a using-directive lets the source leave the qualifier out.
`$scope::` in the replacement is that qualifier as the source wrote it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from extsmith.cxx.lexer import tokens
from extsmith.mend.cxx.stream import CLOSERS, Stream, is_name
from extsmith.mend.cxx.tensor_types import is_a_tensor, options_of
from extsmith.mend.draft import Span

_SAME_SCOPE = ("at", "torch", "c10")  # each imports the names of the next
_NOT_A_CALLEE = ("return", "if", "while", "for", "switch", "else", "do", "case", "throw")


@dataclass(frozen=True)
class Match:
    span: Span
    placeholders: dict[str, list[str | Span]]
    scope: str  # as written, with its last `::`

    def fill(self, template: str) -> list[str | Span]:
        parts = re.split(r"(\$+\w+)", template.replace("$scope::", self.scope))
        return [piece for part in parts if part for piece in self.placeholders.get(part, [part])]


def start_of_object(stream: Stream, last: int) -> int | None:
    """Where the postfix expression that ends at `last` begins: `a.b(c)[0]`."""
    at = last
    while True:
        if stream[at] in (")", "]") and at in stream.partner:
            at = stream.partner[at]
            before = stream[at - 1]
            if before == ">" and (opener := stream.template_opener(at - 1)) and is_name(stream[opener - 1]):
                at = opener - 1
            elif before == ")" and stream[stream.partner.get(at - 1, 0) - 1] in _NOT_A_CALLEE:
                return at
            elif before in (")", "]") or (is_name(before) and before not in _NOT_A_CALLEE):
                at -= 1
            else:
                return at
        elif not is_name(stream[at]):
            return None
        elif stream[at - 1] in (".", "->", "##") or (stream[at - 1] == "::" and is_name(stream[at - 2])):
            at -= 2
        else:
            return at - (stream[at - 1] == "::")


def _ends_a_class(stream: Stream, closer: int) -> bool:
    """Whether the `>` ends a class such as `A<T>`. A space follows it in `template <class T> ::at::X`."""
    opener = stream.template_opener(closer)
    return bool(opener) and stream.tokens[closer].end == stream.tokens[closer + 1].start


def written_scope(stream: Stream, at: int) -> tuple[list[str], int]:
    """The qualifiers of the name at `at`, and the place of the first token of the whole."""
    scope: list[str] = []
    while stream[at - 1] == "::":
        if stream[at - 2] == ">" and _ends_a_class(stream, at - 2):
            return ["<>", *scope], at - 1  # a member of a template, which no pattern names
        if not is_name(stream[at - 2]) or stream[at - 2] in (*_NOT_A_CALLEE, "const", "typename", "using"):
            return scope, at - 1
        scope.insert(0, stream[at - 2])
        at -= 2
    return scope, at


def _canonical(scope: list[str]) -> list[str]:
    return ["at", *scope[1:]] if scope and scope[0] in _SAME_SCOPE else scope


def means_scope(written: list[str], wanted: list[str], used: Callable[[], Collection[str]]) -> bool:
    if _canonical(written) == _canonical(wanted):
        return True
    if len(written) >= len(wanted):
        return False
    return any(_canonical([*namespace.split("::"), *written]) == _canonical(wanted) for namespace in used())


class Pattern:
    def __init__(self, text: str) -> None:
        words = [token.text for token in tokens(text)]
        self.object = words.pop(0) if words[0].startswith("$") else None
        self.scope: list[str] = []
        while words[1:2] == ["::"]:
            self.scope.append(words[0])
            del words[:2]
        first = next(at for at, word in enumerate(words) if is_name(word))
        self.lead, self.anchor, self.rest = words[:first], words[first], words[first + 1 :]
        self.words = frozenset(filter(is_name, words))
        self.scope_words = _SAME_SCOPE if _canonical(self.scope)[:1] == ["at"] else tuple(self.scope[:1])

    @cached_property
    def prefilter(self) -> re.Pattern[str]:
        """Matches any scanned text in which the pattern may match. It assumes a match at a directive."""
        pattern = ""
        for word in reversed(list(takewhile(lambda word: word[0] != "$", self.rest))):
            pattern = rf"\s*(?:#|{re.escape(word)}{pattern})"
        return re.compile(re.escape(self.anchor) + pattern)

    def match(self, stream: Stream, at: int, used: Callable[[], Collection[str]]) -> Match | None:
        """`at` is the place of the anchor, the pattern's first plain name."""
        placeholders: dict[str, range] = {}
        end = _match_rest(stream, at + 1, self.rest, placeholders)
        if end is None or stream[end] == "##":
            return None
        first, scope = at - len(self.lead), ""
        if self.lead:
            if stream.texts[max(0, first) : at] != self.lead:
                return None
        else:
            written, first = written_scope(stream, at)
            if stream[first - 1] in (".", "->", "##", "#") or not means_scope(written, self.scope, used):
                return None
            scope = stream.spelling(range(first, at))
        if self.object:
            start = start_of_object(stream, first - 1)
            if start is None:
                return None
            placeholders[self.object], first = range(start, first), start
        filled: dict[str, list[str | Span]] = {
            name: [stream.span(part)] for name, part in placeholders.items()
        }
        if "$tensor" in placeholders and not is_a_tensor(stream, placeholders["$tensor"]):
            return None
        if "$type" in placeholders:
            if not (options := options_of(stream, placeholders["$type"])):
                return None
            filled["$options"] = options
        return Match(stream.span(range(first, end)), filled, scope)


def _match_rest(stream: Stream, at: int, words: list[str], placeholders: dict[str, range]) -> int | None:
    for number, word in enumerate(words):
        if word.startswith("$"):
            stops = CLOSERS | {"", ";"} | (set() if word.startswith("$$") else {","})
            end = at
            while stream[end] not in stops:
                end = stream.after(end)
                placeholders[word] = range(at, end)
                if (found := _match_rest(stream, end, words[number + 1 :], placeholders)) is not None:
                    return found
            return None
        if stream[at] != word:
            return None
        at += 1
    return at

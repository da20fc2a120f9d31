"""The pattern language of the log tables: regular expressions that do not care how a log was pasted.

A pattern sees the log as one line in lower case, with every kind of quote as ' and every backslash as /.

    a space     is optional, since wrapping may have eaten it
    ...  ..     are gaps of up to 300 and up to 60 characters
    ++          is itself, as in g++
    {name}      captures a word or path
    {name#}     captures a version
    * and +     stop at 300 repeats, which keeps the time linear
    error> X    is X in the message of an error, from a compiler, CMake or a Python exception

`|` is allowed only inside a group: a pattern whose literal text is absent is skipped without being compiled.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

IN_AN_ERROR = "error> "
_LONG_TEXT = 4000  # characters

_FOLD = str.maketrans(
    'ABCDEFGHIJKLMNOPQRSTUVWXYZ\\"`‘’“”„«»',
    "abcdefghijklmnopqrstuvwxyz/'''''''''",
)
_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]])+\]|\(\?P?[:<]|\{[a-z_]+#?\}|\.\.\.?|\+\+|:(?= |$)|[ *+A-Z]")
_REGEX_FOR = {
    " ": " ?",
    ":": " ?:",
    "...": ".{0,300}?",
    "..": ".{0,60}?",
    "++": r"\+\+",
    "*": "{0,300}",
    "+": "{1,300}",
}
_NOT_LITERAL = re.compile(r"\\x\w\w|\\\w|\\[][()|?*+{}.]|\[(?:\\.|[^\]])+\]|\{[^}]*\}")
_GROUP = re.compile(r"\([^()]*\)")
_STRUCTURE = re.compile(r"\\.|\[(?:\\.|[^\]])+\]|\((?:\?:|\?P<\w+>|\?)?|\||\)[?*{]?")
_OPENING = re.compile(r"[a-z_' :,/-]+(?![?*{])")
_BREAK = re.compile(r".[?*]\??|[.+^$\0]")


def fold(text: str) -> str:
    """Keeps the length, so that a match can be read from the original."""
    return text.translate(_FOLD)


def _trigrams(text: str) -> Iterator[tuple[int, int, int]]:
    plain = text.encode("ascii", "ignore")  # which bounds the number of distinct ones
    return zip(plain, plain[1:], plain[2:], strict=False)


class Text:
    def __init__(self, folded: str) -> None:
        self.folded = folded

    @cached_property
    def without_spaces(self) -> str:
        return self.folded.replace(" ", "")

    @cached_property
    def _trigrams(self) -> frozenset[tuple[int, int, int]]:
        return frozenset(_trigrams(self.without_spaces))

    def contains(self, literal: str) -> bool:
        """Ignores spaces. Listing the trigrams of a long text once is faster than scanning it for every pattern."""
        if len(self.without_spaces) > _LONG_TEXT and not self._trigrams.issuperset(_trigrams(literal)):
            return False
        return literal in self.without_spaces


def _to_regex(found: re.Match[str]) -> str:
    token = found[0]
    if token[0] == "{":
        body = r"\d{1,9}(?:\.\d{1,9}){0,3}" if "#" in token else "[^ ']{1,400}"
        return f"(?P<{token.strip('{#}')}>{body})"
    return _REGEX_FOR.get(token) or (token.lower() if len(token) == 1 else token)


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(_TOKEN.sub(_to_regex, pattern.removeprefix(IN_AN_ERROR)))


@cache
def literals(pattern: str) -> tuple[str, ...]:
    """Text without spaces that every match contains."""
    rest, nested = _NOT_LITERAL.sub("\0", pattern.removeprefix(IN_AN_ERROR)), 1
    while nested and "(" in rest:
        rest, nested = _GROUP.subn("\0", rest)
    return tuple(filter(None, _BREAK.split(rest.replace(" ", "").replace("\\", "").lower())))


@cache
def _choices(pattern: str) -> list[list[str]]:
    """The alternatives of each outermost group that must match."""
    groups: list[list[str]] = []
    options: list[str] = []
    depth, start, required = 0, 0, False
    for found in _STRUCTURE.finditer(pattern):
        token = found[0]
        if token[0] == "(":
            depth += 1
            if depth == 1:
                start, required, options = found.end(), token != "(?", []
        elif token[0] in "|)":
            if depth == 1:
                options.append(pattern[start : found.start()])
                start = found.end()
                groups += [options] if token == ")" and required else []
            depth -= token[0] == ")"
    return groups


def _may_match(pattern: str, text: Text) -> bool:
    """Far cheaper than compiling it, which would take most of the time of a usual log."""
    opening = _OPENING.match(pattern.removeprefix(IN_AN_ERROR))
    if opening and not text.contains(opening[0].replace(" ", "")):  # most fail here, before they are parsed
        return False
    if not all(map(text.contains, literals(pattern))):
        return False
    return all(any(_may_match(option, text) for option in group) for group in _choices(pattern))


def matches(pattern: str, text: Text) -> Iterator[re.Match[str]]:
    return compiled(pattern).finditer(text.folded) if _may_match(pattern, text) else iter(())


def first_match(patterns: Iterable[str], text: Text | str) -> re.Match[str] | None:
    """The first match of the first pattern that matches."""
    whole = Text(text) if isinstance(text, str) else text
    return next((found for pattern in patterns for found in matches(pattern, whole)), None)

"""Splits a C++ header into tokens and expands its macros.

Unlike a compiler it reads every branch of an #if, as a name counts if any configuration has it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from sys import intern
from typing import NamedTuple

_NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?\*/|R"(?<![a-zA-Z0-9_]R")([^()\\ \n]{0,16})\(.*?\)\1"|"(?:[^"\\\n]|\\.)*"|"""
    r"""'(?<![0-9]')(?:[^'\\\n]|\\.){1,8}'""",
    re.DOTALL,
)
_DIRECTIVE = re.compile(r"\n[ \t]*#[ \t]*(\w*)([^\n]*)")
_TOKEN = re.compile(r"\w+|::|##|->|\.\.\.|[=!<]=|<<|[^\s&]")
_DEFINE = re.compile(r"\s*(\w+)(?:\(([^)]*)\))?(.*)")
_INCLUDE = re.compile(r'\n[ \t]*#[ \t]*include[ \t]*"([^"\n]*)"')

INCLUDE = "#include "  # starts the token that stands for an #include


class Macro(NamedTuple):
    name: str
    parameters: tuple[str, ...] | None
    body: tuple[str, ...]


class Undef(NamedTuple):
    name: str


Piece = list[str] | Macro | Undef


@dataclass
class Header:
    pieces: list[Piece] = field(default_factory=list)
    macros: dict[str, Macro] = field(default_factory=dict)  # those still defined at its end
    includes: list[str] = field(default_factory=list)  # those that are read by default
    words: set[str] = field(default_factory=set)


@dataclass
class _Conditional:
    braces: int
    outer_skipped: bool
    by_default: bool  # an #ifndef, such as an include guard


def tokenize(text: str) -> list[str]:
    return list(map(intern, _TOKEN.findall(text)))


def without_comments(content: bytes) -> str:
    """Joins continued lines, drops comments, and turns each literal into one quote mark."""
    text = "\n" + content.decode("latin-1").replace("\r", "").replace("\\\n", "")
    text = _INCLUDE.sub(r"\n#include <\1>", text)
    return _NOT_CODE.sub(lambda found: " " if found[0][0] == "/" else ' " ', text)


def directives(content: bytes) -> list[tuple[str, str, str]]:
    """Each directive's word, the rest of its line, and the code up to the next one."""
    parts = ["", "", *_DIRECTIVE.split(without_comments(content))]
    return list(zip(parts[::3], parts[1::3], parts[2::3], strict=True))


def parse_define(line: str) -> Macro | None:
    found = _DEFINE.match(line)
    if not found:
        return None
    parameters = None if found[2] is None else tuple(re.findall(r"\w+|\.\.\.", found[2]))
    return Macro(intern(found[1]), parameters, tuple(tokenize(found[3])))


def _is_fallback(macro: Macro, earlier: Macro | None) -> bool:
    """Of several definitions the last is the default, unless it is a cut-down copy that declares less."""
    return (
        earlier is not None
        and earlier.parameters is not None
        and earlier.body.count("{") == earlier.body.count("}")
        and len(earlier.body) > 2 * len(macro.body)
        and set(macro.body) <= set(earlier.body)
    )


def read_header(content: bytes) -> Header:
    header = Header()
    open_ifs: list[_Conditional] = []
    braces, skipped = 0, False
    for word, rest, code in directives(content):
        if word.startswith("if"):
            by_default = word == "ifndef" or rest.lstrip().startswith("!defined")
            open_ifs.append(_Conditional(braces, skipped, by_default))
            skipped = skipped or (word == "if" and rest.strip() == "0")
        elif word.startswith("el") and open_ifs:
            # Branches that each open or close the same brace are alternatives: keep the first only.
            skipped = open_ifs[-1].outer_skipped or braces != open_ifs[-1].braces
        elif word == "endif" and open_ifs:
            skipped = open_ifs.pop().outer_skipped
        elif word == "define" and not skipped and (macro := parse_define(rest)):
            if not _is_fallback(macro, header.macros.get(macro.name)):
                header.pieces.append(macro)
                header.macros[macro.name] = macro
            header.words.update(macro.body)
        elif word == "undef" and not skipped:
            header.pieces.append(Undef(rest.strip()))
            header.macros.pop(rest.strip(), None)
        elif word == "include" and not skipped:
            path = rest.strip(" \t<>")
            header.pieces.append([INCLUDE + path])
            if all(conditional.by_default for conditional in open_ifs):
                header.includes.append(path)
        if not skipped and (tokens := tokenize(code)):
            braces += code.count("{") - code.count("}")
            header.words.update(tokens)
            if header.pieces and isinstance(header.pieces[-1], list):
                header.pieces[-1] += tokens
            else:
                header.pieces.append(tokens)
    return header


def macros_reached(words: Iterable[str], macros: Mapping[str, Macro]) -> dict[str, Macro]:
    """The macros that expanding `words` can use, except those whose names are pasted together."""
    reached: dict[str, Macro] = {}
    pending = list(macros.keys() & words)
    while pending:
        name = pending.pop()
        if name not in reached:
            reached[name] = macros[name]
            pending += macros.keys() & macros[name].body
    return reached


def _arguments(tokens: list[str], opening: int) -> tuple[list[list[str]], int]:
    arguments: list[list[str]] = [[]]
    depth = 0
    for at in range(opening + 1, len(tokens)):
        token = tokens[at]
        if depth == 0 and token == ")":
            return arguments, at + 1
        if depth == 0 and token == ",":
            arguments.append([])
        else:
            depth += (token == "(") - (token == ")")
            arguments[-1].append(token)
    return arguments, len(tokens)


class Preprocessor:
    def __init__(self, macros: Mapping[str, Macro]) -> None:
        self._macros = dict(macros)
        self.used: set[str] = set()

    def run(self, header: Header) -> list[str]:
        tokens: list[str] = []
        for piece in header.pieces:
            if isinstance(piece, Macro):
                self._macros[piece.name] = piece
            elif isinstance(piece, Undef):
                self._macros.pop(piece.name, None)
            else:
                tokens += self._expand(piece, frozenset())
        return tokens

    def _expand(self, tokens: list[str], active: frozenset[str]) -> list[str]:
        result: list[str] = []
        done = 0
        for at in [at for at, token in enumerate(tokens) if token in self._macros]:
            if at < done:
                continue
            result += tokens[done : at + 1]
            done = at + 1
            # An expansion may end in the name of a macro whose arguments follow it.
            expanded = False
            while result and (macro := self._macros.get(result[-1])) and macro.name not in active:
                arguments: list[list[str]] = []
                if macro.parameters is not None and tokens[done : done + 1] == ["("]:
                    arguments, done = _arguments(tokens, done)
                elif macro.parameters is not None or expanded:
                    break
                self.used.add(macro.name)
                result[-1:] = self._expand(self._substitute(macro, arguments, active), active | {macro.name})
                expanded = True
        return result + tokens[done:]

    def _substitute(self, macro: Macro, arguments: list[list[str]], active: frozenset[str]) -> list[str]:
        parameters = macro.parameters or ()
        values = dict(zip(parameters, arguments, strict=False))
        if "..." in parameters:
            values.pop("...", None)
            rest = arguments[parameters.index("...") :]
            values["__VA_ARGS__"] = [token for argument in rest for token in (",", *argument)][1:]
        result: list[str] = []
        body = ("", *macro.body, "")
        left_is_word = False
        for before, token, after in zip(body, body[1:], body[2:], strict=False):
            if token in ("#", "##"):
                continue
            value = ['"'] if before == "#" else values.get(token, [token])
            if token in values and "##" not in (before, after):
                value = self._expand(value, active)
            if before == "##" and left_is_word and value:
                value = [result.pop() + value[0], *value[1:]]
            result += value
            if value or before != "##":
                left_is_word = bool(value) and value[-1].replace("_", "a").isalnum()
        return result

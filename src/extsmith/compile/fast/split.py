"""Splits preprocessed C++, or the body of a class, into declarations."""

from __future__ import annotations

import re

from extsmith.compile.fast.classify import classify
from extsmith.compile.fast.declarations import ALWAYS, CLASS, CLOSE, FIXED, OPEN, Declaration
from extsmith.compile.fast.lexing import IDENTIFIER, TOKEN, blanked

_ACCESS = ("public", "protected", "private")
# These pragmas are about the declaration that follows, and go or stay with it.
_LEADING_PRAGMA = re.compile(r"#\s*pragma\s+(omp|acc|nv_exec_check_disable|hd_warning_disable)")
_CONTINUING = {
    ",",
    "(",
    "{",
    ">",
    "&&",
    "||",
    ".",
    "...",
    "=",
    "[",
    ":",
    "?",
    "catch",
    "<",
    "+",
    "-",
    "*",
    "&",
}
_TAGS = ("class", "struct", "union", "enum")
# A static data member that is defined in its class, or an attribute that keeps a function.
_MAY_BE_EMITTED = re.compile(
    r"static[\s\w]*\sinline\b|inline[\s\w]*\sstatic\b|(?:\(\(|gnu::)\s*_*(?:used|constructor|destructor)"
)
_ATTRIBUTE = re.compile(r"__attribute__\s*\(.*\)|\[\[.*?\]\]", re.DOTALL)


def _opened(token: str) -> tuple[str, ...]:
    """The names that a block adds to the path. An inline namespace's has a "+", and an unnamed one is "+"."""
    if token.startswith("extern"):
        return ()
    words = re.findall(IDENTIFIER, _ATTRIBUTE.sub(" ", token))
    names = [
        f"+{word}" if before == "inline" or (before == "namespace" and words[0] == "inline") else word
        for before, word in zip(["", *words], words, strict=False)
        if word not in ("inline", "namespace")
    ]
    return tuple(names) or ("+",)


def _is_requires_expression(head: list[str]) -> bool:
    at = len(head) - (3 if head[-2][0] == "(" else 2)
    if at < 1 or head[at] != "requires":
        return False
    return (
        head[-2] == "requires"
        or head[at - 1] in ("requires", "=", "!")
        or ("requires" in head[:at] and head[at - 1] in ("&&", "||"))
    )


def _ends_with_body(head: list[str], following: str) -> bool:
    """Whether the braces that end `head` are a function's body."""
    if following in _CONTINUING or following[0] in "({" or len(head) < 2 or _is_requires_expression(head):
        return False
    depth, has_parameters, has_tag = 0, False, False
    for before, token in zip(["", *head], head[:-1], strict=False):
        if token == "operator":
            return True
        depth += (token == "<") - (token == ">" and depth > 0)
        if not depth:
            if token == "=" and not has_parameters:
                return False
            has_tag = has_tag or token in _TAGS
            has_parameters |= token[0] == "(" and before not in ("__attribute__", "alignas", "decltype")
    return has_parameters or not has_tag


def _is_emitted_unused(class_body: str) -> bool:
    """Whether a class has a member that is in the program even if nothing names the class."""
    if not _MAY_BE_EMITTED.search(class_body):
        return False
    members = split(class_body[1:-1], in_class=True)
    return members is None or any(
        kind == ALWAYS and _MAY_BE_EMITTED.search(class_body, start + 1, end + 1)
        for start, end, kind, *_ in members
    )


def split(text: str, *, in_class: bool = False) -> list[Declaration] | None:
    """None if the text ends in the middle of a declaration."""
    matches = list(TOKEN.finditer(blanked(text).rstrip()))
    tokens = [match[1] for match in matches]
    found: list[Declaration] = []
    first = 0
    for index, token in enumerate(tokens):
        lead = token[0]
        if lead == ";" or (lead == "{" and len(token) > 1):
            if lead == "{":
                following = tokens[index + 1] if index + 1 < len(tokens) else "}"
                if following == ";" or not _ends_with_body(tokens[first : index + 1], following):
                    continue
            kind, names, gates, body = classify(tokens[first : index + 1], in_class)
            is_template = tokens[first] == "template" and tokens[first + 2] != ">"
            if kind == CLASS and not is_template and _is_emitted_unused(tokens[first + body]):
                kind, names, gates, body = ALWAYS, (), (), 0
            span = (matches[first + body].start(1), matches[first + body].end()) if body else None
            found.append((matches[first].start(1), matches[index].end(), kind, names, gates, span))
        elif token in ("(", "{", ")") or (token == "}" and (index > first or in_class)):
            return None
        elif token == "}" or token[-1] == "{":
            if index > first:
                return None
            kind, names = (CLOSE, ()) if token == "}" else (OPEN, _opened(token))
            found.append((*matches[index].span(1), kind, names, (), None))
        elif (lead == "#" and index == first and not _LEADING_PRAGMA.match(token)) or (
            lead == ":" and index == first + 1 and tokens[first] in _ACCESS and token == ":"
        ):
            found.append((matches[first].start(1), matches[index].end(), FIXED, (), (), None))
        else:
            continue
        first = index + 1
    return found if first == len(tokens) else None

"""Splits preprocessed C++, or the body of a class, into declarations."""

from __future__ import annotations

import re

from extsmith.compile.fast.pruning.classify import classify
from extsmith.compile.fast.pruning.declarations import (
    ALWAYS_KEPT,
    BLOCK_CLOSE,
    BLOCK_OPEN,
    CLASS,
    PRAGMA_OR_LABEL,
    Declaration,
)
from extsmith.compile.fast.pruning.lexing import IDENTIFIER, TOKEN, blank_non_code

_ACCESS = ("public", "protected", "private")
# These pragmas apply to the declaration that follows, and are kept or removed with it.
_LEADING_PRAGMA = re.compile(r"#\s*pragma\s+(omp|acc|nv_exec_check_disable|hd_warning_disable)")
_CONTINUES_DECLARATION = {*",({<>.=[:?+-*&", "&&", "||", "...", "catch"}
_TAGS = ("class", "struct", "union", "enum")
# A static data member that is defined in its class, or an attribute that keeps a function.
_MAY_BE_EMITTED = re.compile(
    r"static[\s\w]*\sinline\b|inline[\s\w]*\sstatic\b|(?:\(\(|gnu::)\s*_*(?:used|constructor|destructor)"
)
_ATTRIBUTE = re.compile(r"__attribute__\s*\(.*\)|\[\[.*?\]\]", re.DOTALL)


def _namespace_names(token: str) -> tuple[str, ...]:
    """The namespaces that a block opens. An inline namespace's name begins with "+", and an unnamed one is "+"."""
    if token.startswith("extern"):
        return ()
    words = re.findall(IDENTIFIER, _ATTRIBUTE.sub(" ", token))
    names = [
        f"+{word}" if before == "inline" or (before == "namespace" and words[0] == "inline") else word
        for before, word in zip(["", *words], words, strict=False)
        if word not in ("inline", "namespace")
    ]
    return tuple(names) or ("+",)


def _is_requires_expression(tokens: list[str]) -> bool:
    at = len(tokens) - (3 if tokens[-2][0] == "(" else 2)
    if at < 1 or tokens[at] != "requires":
        return False
    return (
        tokens[-2] == "requires"
        or tokens[at - 1] in ("requires", "=", "!")
        or ("requires" in tokens[:at] and tokens[at - 1] in ("&&", "||"))
    )


def _ends_with_body(tokens: list[str], following: str) -> bool:
    """Whether the braces at the end of `tokens` are a function's body."""
    if (
        following in _CONTINUES_DECLARATION
        or following[0] in "({"
        or len(tokens) < 2
        or _is_requires_expression(tokens)
    ):
        return False
    depth, has_parameters, has_tag = 0, False, False
    for before, token in zip(["", *tokens], tokens[:-1], strict=False):
        if token == "operator":
            return True
        depth += (token == "<") - (token == ">" and depth > 0)
        if not depth:
            if token == "=" and not has_parameters:
                return False
            has_tag = has_tag or token in _TAGS
            has_parameters |= token[0] == "(" and before not in ("__attribute__", "alignas", "decltype")
    return has_parameters or not has_tag


def _is_emitted_even_if_unused(class_body: str) -> bool:
    """Whether a class has a member that is in the program even if nothing names the class."""
    if not _MAY_BE_EMITTED.search(class_body):
        return False
    members = split(class_body[1:-1], in_class=True)
    return members is None or any(
        kind == ALWAYS_KEPT and _MAY_BE_EMITTED.search(class_body, start + 1, end + 1)
        for start, end, kind, *_ in members
    )


def split(text: str, *, in_class: bool = False) -> list[Declaration] | None:
    """None if the text ends in the middle of a declaration."""
    matches = list(TOKEN.finditer(blank_non_code(text).rstrip()))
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
            kind, names, required_types, body = classify(tokens[first : index + 1], in_class)
            is_template = tokens[first] == "template" and tokens[first + 2] != ">"
            if kind == CLASS and not is_template and _is_emitted_even_if_unused(tokens[first + body]):
                kind, names, required_types, body = ALWAYS_KEPT, (), (), 0
            span = (matches[first + body].start(1), matches[first + body].end()) if body else None
            found.append((matches[first].start(1), matches[index].end(), kind, names, required_types, span))
        elif token in ("(", "{", ")") or (token == "}" and (index > first or in_class)):
            return None
        elif token == "}" or token[-1] == "{":
            if index > first:
                return None
            kind, names = (BLOCK_CLOSE, ()) if token == "}" else (BLOCK_OPEN, _namespace_names(token))
            found.append((*matches[index].span(1), kind, names, (), None))
        elif (lead == "#" and index == first and not _LEADING_PRAGMA.match(token)) or (
            lead == ":" and index == first + 1 and tokens[first] in _ACCESS and token == ":"
        ):
            found.append((matches[first].start(1), matches[index].end(), PRAGMA_OR_LABEL, (), (), None))
        else:
            continue
        first = index + 1
    return found if first == len(tokens) else None

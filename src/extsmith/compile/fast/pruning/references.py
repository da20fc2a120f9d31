"""Finds the names that a piece of C++ refers to."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from extsmith.compile.fast.pruning.lexing import IDENTIFIER, blank_non_code


class References(NamedTuple):
    uses: set[str]  # such as "a::b", ".size(", ".index()" or "vector<"
    local: set[str]  # declared in the code itself
    namespaces: list[tuple[str, str]]  # (alias, namespace), or ("", namespace) for a using-directive
    suffixes: list[str]  # of literals
    using_declarations: list[str]  # their names, which a member of the same name no longer hides


# A use of a name: any ".", "->" or "::" before it, the qualified name, and any "(" or "<" after it.
# A member's call without arguments has its ")" too.
_NAME_USE = re.compile(
    rf"(?:(?<!\.)\.|->){IDENTIFIER}\(\)|"
    rf"(?:(?<!\.)\.\s*|->\s*|::\s*|(?<![\w$]))(?:template\s+|~\s*)?{IDENTIFIER}"
    rf"(?:\s*::\s*(?:template\s+|~\s*)?{IDENTIFIER})*(?:\s*[(<])?"
)
_WORD = re.compile(IDENTIFIER)
# Read as names, these would reach c10::device, and through it most of torch.
_CUDA_ATTRIBUTE = re.compile(r"__attribute__\(\((?:host|device|global|shared|constant)\)\)")
_DECLARATOR = re.compile(r"(?<![\w:])(\w+)(?=\s*[(;])")
_USING = re.compile(r"\busing\s+[\w:\s]*::\s*(\w+)\s*;")
_USED_AS_A_TYPE = re.compile(r"\b(\w+)(?=[&*]*\s+[A-Za-z_]| [&*]+\w|>|\s*\{)")
_SUFFIX = re.compile(r"""(?:"|\b\d[\d.']*(?:[eE][-+]?\d+)?)([A-Za-z_]\w*)""")
_NAMESPACE_USE = re.compile(r"\b(?:using\s+namespace|namespace\s+(\w+)\s*=)[\s\w:]*?(\w+)\s*;")
_NOT_A_TYPE = (
    "return|new|delete|throw|else|case|do|sizeof|goto|and|or|not|co_return|co_await|operator|requires"
)
_NOT_A_TYPE += (
    "|const|volatile|struct|enum|union|class|typename|public|private|protected|virtual|using|friend|typedef"
)
# A parameter or variable being declared. Where "&", "*" or ">" might be an operator, it is spaced on both sides.
_DECLARED = re.compile(
    rf"(?:\b(?!(?:{_NOT_A_TYPE})\b)[A-Za-z_]\w*\s+|\w(?:>*[&*]+|>+)\s+|[\w>] [&*](?=\w+ ?[,)])"
    r"|\bconst [\w:]+ [&*] |^[\w:]+ [&*]+)"
    r"(\w+)\s*(?=[,);]|=(?!=)|:(?!:))"
)
_ENUMERATOR = re.compile(rf"[{{,]\s*(?:#.*\s*)*({IDENTIFIER})(?=\s*(?:[,}}=]|__attribute__|\[\[))")
_TEMPLATE_PARAMETER = re.compile(r"[<,]\s*(?:typename|class)(?:\s*\.\.\.\s*|\s+)(\w+)\s*(?=[,>=])")


def name_uses(code: str) -> set[str]:
    return set(_NAME_USE.findall(code))


@cache
def identifiers(use: str) -> list[str]:
    return [word for word in _WORD.findall(use) if word != "template"]


def declared_names(code: str) -> set[str]:
    declared = set(_DECLARED.findall(code))
    return declared and declared.difference(_USED_AS_A_TYPE.findall(code))


def enumerators(code: str) -> list[str]:
    return _ENUMERATOR.findall(code)


def template_parameters(code: str) -> set[str]:
    """Each name, and also "name(", which is how a constructor call uses it."""
    names = _TEMPLATE_PARAMETER.findall(code) if "template" in code else []
    return {*names, *(f"{name}(" for name in names)}


def in_user_code(text: str) -> References:
    return _references(blank_non_code(text), set(), set())


def in_library_code(text: str, *, declares_values: bool, is_enum: bool, own_name: str) -> References:
    """Leaves out the names that the code itself declares, which would keep other declarations of those names."""
    code = blank_non_code(text)
    declarators = (found for found in _DECLARATOR.finditer(code) if found[1] == own_name)
    if own_name and (declarator := next(declarators, None)):
        code = code[: declarator.start()] + code[declarator.end() :]
    local = set(enumerators(code)) if is_enum else declared_names(code) if declares_values else set()
    return _references(code, local, template_parameters(code))


def _references(code: str, local: set[str], parameters: set[str]) -> References:
    namespaces = _NAMESPACE_USE.findall(code) if "namespace" in code else []
    using_declarations = _USING.findall(code) if "(" in code else []
    uses = name_uses(_CUDA_ATTRIBUTE.sub("", code)) - local - parameters
    return References(uses, local, namespaces, _SUFFIX.findall(code), using_declarations)

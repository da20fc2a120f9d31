"""Finds the types without which an overload or a specialisation can never be chosen."""

from __future__ import annotations

from extsmith.compile.fast.pruning.declarations import RequiredType
from extsmith.compile.fast.pruning.lexing import BUILTIN_TYPES, angle_end, comma_separated, is_name

QUALIFIERS = frozenset(["const", "volatile", "typename", "struct", "class", "enum", "union", "__restrict"])
# No constructor of these takes a single argument. Every AT_DISPATCH calls toString, which has overloads for them.
_NEVER_CONVERTED_TO = ("FunctionSchema",)


def _leading_type(tokens: list[str], dependent: set[str], exact: bool) -> list[RequiredType]:
    """The class that a parameter or a template argument names, as a list of at most one."""
    start = next(
        (index for index, token in enumerate(tokens) if token not in QUALIFIERS and token != "::"), None
    )
    if start is None or not is_name(tokens[start]) or tokens[start] in BUILTIN_TYPES:
        return []
    end = start + 1
    while tokens[end : end + 1] == ["::"] and end + 1 < len(tokens):
        end += 2
    after = angle_end(tokens, end) if tokens[end : end + 1] == ["<"] else end
    if not after or (after < len(tokens) and (tokens[after] == "::" or tokens[after][0] in "({")):
        return []
    # A parameter accepts no conversion if template arguments are deduced from it, or if it is a non-const
    # reference.
    arguments = comma_separated(tokens[end + 1 : after - 1]) or [] if after > end else []
    is_deduced = any(not dependent.isdisjoint(argument) and "::" not in argument for argument in arguments)
    is_exact_reference = tokens[after : after + 1] == ["&"] and (
        "const" not in tokens[:start] or tokens[end - 1] in _NEVER_CONVERTED_TO
    )
    required = (
        tokens[end - 3] if end - start > 1 else "",
        tokens[end - 1],
        exact or ((is_deduced or is_exact_reference) and "=" not in tokens),
    )
    return [required]


def required_types_in(tokens: list[str], dependent: set[str], exact: bool) -> tuple[RequiredType, ...]:
    """`tokens` are a function's parameters, or with `exact` the template arguments of a specialisation.

    `dependent` are the names of the declaration's own template parameters, which can stand for any type.
    """
    found = [
        required
        for part in comma_separated(tokens) or ()
        for required in _leading_type(part, dependent, exact)
    ]
    if exact and {"!", "||", "?", "not", "disjunction_v", "negation_v"}.isdisjoint(tokens):
        # enable_if_t<is_base_of_v<Base, T>> holds only for a class derived from Base.
        starts = (index + 4 for index, token in enumerate(tokens) if token == "enable_if_t")
        for start in (index for index in starts if tokens[index : index + 2] == ["is_base_of_v", "<"]):
            found += _leading_type(tokens[start + 2 : [*tokens, ","].index(",", start)], dependent, exact)
    return tuple(
        required
        for required in found
        if required[0] not in dependent and (required[0] or required[1] not in dependent)
    )

"""Says what one declaration declares. Whatever is not understood is kept."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from extsmith.compile.fast.declarations import (
    ALIAS,
    ALWAYS,
    CLASS,
    DIRECTIVE,
    ENUM,
    FORWARD,
    FRIEND,
    FUNCTION,
    FUNCTION_OR_OBJECT,
    INSTANTIATION,
    OPERATOR,
    UNNEEDED,
    USING,
    USING_OPERATOR,
    VARIABLE,
    VIRTUAL,
    Gate,
)
from extsmith.compile.fast.gates import gates_in
from extsmith.compile.fast.heads import NOT_CALLED, Head
from extsmith.compile.fast.lexing import (
    IDENTIFIER,
    TOKEN,
    blanked,
    comma_separated,
    is_name,
    tokens_inside,
)
from extsmith.compile.fast.references import enumerators

_Verdict = tuple[int, tuple[str, ...], tuple[Gate, ...], int]

_KEPT: _Verdict = (ALWAYS, (), (), 0)
_EXPRESSIONS = {
    "decltype",
    "__decltype",
    "typeof",
    "__typeof__",
    "__typeof",
    "sizeof",
    "noexcept",
    "requires",
    "throw",
}
# A virtual function or destructor that is no longer inline would change which file holds the class's table.
_STAYS = {
    "constexpr",
    "consteval",
    "auto",
    "friend",
    "virtual",
    "override",
    "final",
    "~",
    "try",
    "extern",
    "requires",
}
_FRIEND_DEFINED = re.compile(r"\bfriend\b[^;{}()]*?\b(\w+)\s*\([^;{}]*\{")
_TAGS = ("class", "struct", "union")


def _declarator_names(words: list[str]) -> tuple[str, ...]:
    """Too many names only keep a declaration more often."""
    names = []
    for word, following in pairwise(words):
        if word[0] == "(":
            names += re.findall(rf"^\(\s*(?:[^(),]*[*&][\s\w]*?)?\b({IDENTIFIER})\s*[)\[]", word)
        elif (
            is_name(word)
            and word not in NOT_CALLED
            and (following in (",", ";", "=", "[") or following[0] in "({")
        ):
            names.append(word)
    return tuple(names)


def _enumerators(words: list[str]) -> tuple[str, ...]:
    return tuple(name for word in words if word[0] == "{" for name in enumerators(word))


def _typedef(head: Head, in_class: bool) -> _Verdict:
    words = head.words
    has_body = any(word[0] == "{" for word in words)
    if has_body and in_class:
        return _KEPT
    inner = re.findall(r"\b(?:struct|union|enum)\s+(\w+)\s*\{", " ".join(words)) if has_body else []
    names = (*_declarator_names(words), *inner, *(_enumerators(words) if "enum" in " ".join(words) else ()))
    return (VARIABLE if has_body else ALIAS, names, (), 0) if names else _KEPT


def _using(head: Head, tokens: list[str], in_class: bool) -> _Verdict:
    words = head.words
    if words[1] == "namespace":
        return DIRECTIVE, ("", words[-2]), (), 0
    if words[-1] == "=":
        target = tokens[head.places[-1] + 1 : -1]
        if (
            target[1:2] == ["::"] and target[3:4] == ["<"] and target[0][0].isupper()
        ):  # a class's member template
            target = target[:1]
        # Its gate is the class that it stands for, for the sake of gates that name it.
        is_class = "typename" not in target and (target[-1] == ">" or is_name(target[-1]))
        return ALIAS, (words[1],), gates_in(target, head.parameters, True)[:1] if is_class else (), 0
    qualifier = "".join(words[1:-2]).strip(":")
    inherits_constructors = in_class and len(words) > 4 and words[-2] == words[-4]
    if "," in words or "..." in words or words[1] == "enum" or inherits_constructors:
        return _KEPT
    if words[-2].startswith(("operator ", '"')):
        return _KEPT if in_class else (USING_OPERATOR, (words[-2],), ((qualifier, "", True),), 0)
    return USING, (words[-2],), ((qualifier, words[-2], True),), 0


def _tagged(head: Head, in_class: bool) -> _Verdict | None:
    """None where the class key only begins the type of a function or variable."""
    words = head.words
    is_enum = words[0] == "enum"
    is_scoped = is_enum and words[1] in _TAGS
    last = 1 + is_scoped
    while last + 2 < len(words) and words[last + 1] == "::":
        last += 2
    if not is_name(words[last]):
        named_only_by_members = (
            is_enum and not in_class and [word[0] for word in words if word[0] in "{;="] == ["{", ";"]
        )
        named_only_by_members = named_only_by_members and words[-2][0] == "{"
        return (ENUM, _enumerators(words), (), 0) if named_only_by_members else _KEPT
    following = words[last + 1 + (words[last + 1] == "final")]
    if following not in (";", ":") and following[0] != "{":
        return None
    name, gates = head.name_ending_at(last)
    braces = [index for index, word in enumerate(words) if word[0] == "{"]
    has_declarators = bool(braces) and (braces[0] != len(words) - 2 or words[-1] != ";")
    if is_enum:
        return (
            _KEPT if has_declarators else (ENUM, (name, *(() if is_scoped else _enumerators(words))), (), 0)
        )
    if following == ";":
        return FORWARD, (name,), gates, 0
    friends = (
        [f"friend {each}" for each in _FRIEND_DEFINED.findall(words[-2])] if "friend" in words[-2] else []
    )
    return (CLASS, (name, *friends), gates, head.places[-2]) if braces and not has_declarators else _KEPT


def _could_be_arguments(group: str) -> bool:
    """`static Registrar r(a, b);` looks like a function's declaration, and runs code."""
    parts = comma_separated(tokens_inside(group))
    for part in parts or ():
        adjacent = any(is_name(b) and (is_name(a) or a in (">", "*", "&")) for a, b in pairwise(part))
        expression = part[0] in ("new", "&", "[", "*") or not (
            is_name(part[0]) or part[0] in ("::", "...") or part[0][:2] == "[["
        )
        if not expression and (adjacent or part[-1] in ("*", "&", "&&", "...") or part[0] in NOT_CALLED):
            return False
    return parts != []


def _movable_body(head: Head, name_at: int, in_class: bool) -> int:
    """The token at which the body begins, if another file could hold it with nothing else changing. Else 0."""
    words = head.words
    end = len(words) - 1 - (words[-1] == ";")
    if (
        words[end][0] != "{"
        or head.is_tied_down
        or not _STAYS.isdisjoint(words)
        or "auto" in words[name_at + 1]
    ):
        return 0
    if not in_class and ("static" in words or "inline" not in words):
        return 0
    return head.places[words.index(":", name_at) if ":" in words[name_at:] else end]


def _function(head: Head, name_at: int, in_class: bool) -> _Verdict:
    words, before = head.words, head.words[:name_at]
    if words[name_at][0] == "(":  # as in (max)()
        words[name_at] = words[name_at].strip("() \n")
        if not re.fullmatch(IDENTIFIER, words[name_at]):
            return _KEPT
    if any(a[0] == "{" and (b == "[" or is_name(b)) and b != "catch" for a, b in pairwise(words[name_at:])):
        return _KEPT  # its end was missed, so it holds another declaration too
    name, gates = head.name_ending_at(name_at)
    parts, parameters = name.split("::"), words[name_at + 1]
    is_special = parts[-1].startswith("operator ") or before[-1:] == ["~"] or parts[-2:-1] == parts[-1:]
    body = _movable_body(head, name_at, in_class)
    if in_class:
        is_virtual = "virtual" in before or "override" in words[name_at:] or "final" in words[name_at:]
        if is_special or "friend" in before:
            return ALWAYS, (), (), body
        return VIRTUAL if is_virtual else FUNCTION, (name,), gates, body
    has_body = words[-1][0] == "{" or (words[-1] == ";" and words[-2][0] == "{")
    emitted_if_used = head.is_template or not {
        "inline",
        "static",
        "constexpr",
        "consteval",
        "__inline",
        "__inline__",
    }.isdisjoint(before)
    if has_body and not emitted_if_used:
        return _KEPT
    kind = OPERATOR if is_special else FUNCTION
    in_doubt = not (has_body or head.is_template or head.is_instantiation or is_special or "=" in words)
    if in_doubt and {"extern", "constexpr"}.isdisjoint(before) and _could_be_arguments(parameters):
        is_constant = "const" in before and before[-1] not in ("*", "&")
        has_literal = re.match(r"""\(\s*["'\d]""", parameters)
        if is_constant or has_literal or not {"static", "inline", "thread_local"}.isdisjoint(before):
            return _KEPT
        kind = FUNCTION_OR_OBJECT
    if len(parts) == 1:
        gates += gates_in(tokens_inside(parameters), head.parameters, False)
    return kind, (name,), gates, body


def _function_or_variable(head: Head, in_class: bool) -> _Verdict:
    words = head.words
    for index in range(1, len(words)):
        word, before = words[index], words[index - 1]
        if word[0] == "{" or word in (":", "["):
            break
        if word[0] != "(" or before in _EXPRESSIONS:
            continue
        is_operator = before.startswith("operator ")
        if re.match(r"\(\s*([\w:<>\s]*::\s*)?[*&]", word) and not is_operator:
            break  # a pointer to a function
        if words[index + 1 : index + 2] and words[index + 1][0] == "(" and not is_operator:
            return _function(head, index, in_class) if not in_class or words[-1][0] == "{" else _KEPT
        if (is_name(before) and before not in NOT_CALLED) or before[0] == '"':
            return _function(head, index - 1, in_class)
        return _KEPT
    return _variable(head, in_class)


def _variable(head: Head, in_class: bool) -> _Verdict:
    words = head.words
    is_declaration = "extern" in words and words[-1] == ";" and words[-2][0] != "{"
    runs_no_code = "constexpr" in words or "concept" in words or head.is_template or is_declaration
    if not runs_no_code or (in_class and "static" not in words) or head.has_more_declarators:
        return _KEPT
    if any(word[0] == "{" for word in words[:-2]) and not {*_TAGS, "enum"}.isdisjoint(words):
        return _KEPT  # it defines its type too
    ending = next((n for n, word in enumerate(words) if word in ("=", ";", "[") or word[0] == "{"), 0)
    if ending and is_name(words[ending - 1]) and "," not in words:
        name, gates = head.name_ending_at(ending - 1)
        return VARIABLE, (name,), gates, 0
    names = _declarator_names(words)
    return (VARIABLE, names, (), 0) if names else _KEPT


def classify(tokens: list[str], in_class: bool) -> _Verdict:
    """The kind, names, gates, and the index of the token at which its body begins."""
    if tokens[0] in ("static_assert", "_Static_assert"):
        return _KEPT  # it may be all that stops a build whose flags change a layout
    if len(tokens) == 1:
        return _KEPT if in_class else (UNNEEDED, (), (), 0)
    if tokens[0] == "namespace":
        return DIRECTIVE, (tokens[1], tokens[-2]), (), 0
    head = Head()
    try:
        if not head.read(tokens) or head.is_pinned:
            return _KEPT
        words = head.words
        if head.is_instantiation:
            if words[0] != "extern":
                return _KEPT
            words[0] = "inline" if words[1] not in _TAGS else ""
        if not words[0]:
            name, gates = head.name_ending_at(len(words) - 2)
            return INSTANTIATION, (name,), gates, 0
        if words[0] == "friend" and words[1] in _TAGS and is_name(words[-2]):
            return FRIEND, (words[2] if len(words) == 4 and not head.arguments else "",), (), 0
        if words[0] == "using":
            return _using(head, tokens, in_class)
        if "typedef" in words:
            return _typedef(head, in_class)
        tagged = _tagged(head, in_class) if words[0] in (*_TAGS, "enum") else None
        if words[-1] == "=":
            parts = comma_separated(tokens[head.places[-1] :])
            head.has_more_declarators = not head.is_template and (parts is None or len(parts) > 1)
        return tagged or _function_or_variable(head, in_class)
    except IndexError:
        return _KEPT


def names_in(code: str) -> list[tuple[str, tuple[Gate, ...]]] | None:
    """What a declaration that is always kept may declare, each with its gates. None if that cannot be told."""
    tokens, head = TOKEN.findall(blanked(code).rstrip()), Head()
    if tokens[0] in ("static_assert", "_Static_assert", ";"):
        return []
    with suppress(IndexError):
        if head.read(tokens):
            simple = _enumerators(head.words) if "enum" in head.words else ()
            if "," in (rest := tokens[head.places[-1] :]):  # as in `int a = 1, b = 2;`
                simple += _declarator_names(rest)
            return [*((name, ()) for name in simple), *_named_in(head)]
    return None


def _named_in(head: Head) -> Iterator[tuple[str, tuple[Gate, ...]]]:
    for index, (word, following) in enumerate(pairwise(head.words)):
        if word[0] == "(":
            if following == ":":
                return  # a constructor's initialisers
            if following[0] in "([":  # as in void (*name)(int)
                yield from ((name, ()) for name in _declarator_names([word, following]))
        elif word not in NOT_CALLED and following != "::" and following[0] in ",;=[({:":
            name, gates = head.name_ending_at(index)
            if following[0] == "(" and "::" not in name:
                gates += gates_in(tokens_inside(following), head.parameters, False)
            yield name, gates

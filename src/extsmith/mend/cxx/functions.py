"""Function definitions, and the statements in their bodies."""

from __future__ import annotations

from dataclasses import dataclass

from extsmith.mend.cxx.stream import Stream, is_name

_LOOPS = ("for", "while")
_AFTER_PARAMETERS = ("const", "noexcept")


@dataclass(frozen=True)
class CxxFunction:
    name: str
    head: range  # from its first token to its parameters
    parameters: list[range]
    body: range  # with its braces
    is_kernel: bool
    is_member: bool


@dataclass(frozen=True)
class Statement:
    kind: str  # "plain", "block", "branch" or "loop"
    whole: range
    head: list[range]  # the expressions that it evaluates itself
    children: list[Statement]


def _opens_namespace(code: Stream, brace: int) -> bool:
    return "namespace" in (code[brace - 1], code[brace - 2], code[brace - 4]) or code[brace - 2] == "extern"


def _defined_at(code: Stream, brace: int) -> CxxFunction | None:
    closer = brace - 1
    while code[closer] in _AFTER_PARAMETERS:
        closer -= 1
    if code[closer] != ")" or closer not in code.partner or brace not in code.partner:
        return None
    opener = code.partner[closer]
    name = (code.template_opener(opener - 1) or 0) - 1 if code[opener - 1] == ">" else opener - 1
    if not is_name(code[name]):
        return None
    first = name
    while first and code[first - 1] not in (";", "{", "}"):
        first -= 1
    outer = code.parent[brace]
    return CxxFunction(
        code[name],
        range(first, opener),
        code.arguments(opener),
        range(brace, code.partner[brace] + 1),
        is_kernel="__global__" in code.texts[first:name],
        is_member=code[name - 1] == "::" or (outer != -1 and not _opens_namespace(code, outer)),
    )


def function_around(code: Stream, at: int) -> CxxFunction | None:
    """The outermost function that contains the token."""
    found = None
    while (at := code.parent[at]) != -1:
        found = (code[at] == "{" and _defined_at(code, at)) or found
    return found


def is_in_template(code: Stream, at: int) -> bool:
    while (at := code.parent[at]) != -1:
        first = at
        while code[at] == "{" and first and code[first - 1] not in (";", "{", "}"):
            first -= 1
        if "template" in code.texts[first:at]:
            return True
    return False


def statement_at(code: Stream, first: int, limit: int) -> Statement:
    word = code[first]
    if word == "{":
        closer, children, at = code.partner.get(first, limit), [], first + 1
        while at < closer:
            children.append(statement_at(code, at, closer))
            at = children[-1].whole.stop
        return Statement("block", range(first, closer + 1), [], children)
    if word == "do":
        body = statement_at(code, first + 1, limit)
        end = code.after(body.whole.stop + 1)
        return Statement("loop", range(first, end + 1), [range(body.whole.stop + 2, end - 1)], [body])
    opener = first + 1 + (code[first + 1] == "constexpr")
    following = code.after(opener)
    # A macro that heads a statement, as CUDA_KERNEL_LOOP(i, n) does, is treated as an unknown loop.
    heads = is_name(word) and word != "return" and (code[following] == "{" or is_name(code[following]))
    if code[opener] == "(" and (word in ("if", "switch", *_LOOPS) or heads):
        children = [statement_at(code, following, limit)]
        if word == "if" and code[children[0].whole.stop] == "else":
            children.append(statement_at(code, children[0].whole.stop + 1, limit))
        head = code.arguments(opener, ";") if word in ("if", "switch", *_LOOPS) else [range(first, following)]
        kind = "branch" if word in ("if", "switch") else "loop"
        return Statement(kind, range(first, children[-1].whole.stop), head, children)
    at = first
    while at < limit and code[at] != ";":
        at = code.after(at)
    return Statement("plain", range(first, at + 1), [range(first, min(at, limit))], [])

"""AT_ASSERT and AT_ASSERTM once ended in a brace, so source could leave out the semicolon that they now need."""

from __future__ import annotations

from extsmith.mend.cxx.lexer import Stream, is_name
from extsmith.mend.cxx.tree import CxxProject
from extsmith.mend.draft import Why

_ASSERTS = frozenset(("AT_ASSERT", "AT_ASSERTM"))
_FIRST_TO_NEED_ONE = "1.2"


def _last_call(body: Stream) -> str:
    return body[body.partner.get(len(body) - 1, 0) - 1] if body[len(body) - 1] == ")" else ""


def _ending_in_one(tree: CxxProject) -> frozenset[str]:
    """With the project's macros whose last call is one of them."""
    bodies = [body for unit in tree.units for body in unit.macro_bodies]
    names = set(_ASSERTS) - {body.macro for body in bodies}
    while more := {body.macro for body in bodies if body.macro and _last_call(body) in names} - names:
        names |= more
    return frozenset(names)


def end_assertions(tree: CxxProject) -> None:
    if not tree.target.reaches("torch", _FIRST_TO_NEED_ONE):
        return
    if all(unit.words.isdisjoint(_ASSERTS) for unit in tree.units):
        return
    names = _ending_in_one(tree)
    for unit in tree.units:
        if any(tree.is_foreign(unit, name) for name in _ASSERTS) and not tree.may_have_error("expected"):
            continue
        for stream, at in unit.uses(names):
            end = stream.after(at + 1)
            if stream[at + 1] == "(" and (is_name(stream[end]) or stream[end] in ("{", "}", "*")):
                closer, following = stream.tokens[end - 1], stream.tokens[end]
                if unit.branches_at(closer.start) == unit.branches_at(following.start):
                    why = Why("checks", "AT_ASSERTM;", f"{stream[at]} now needs a semicolon after it")
                    unit.document.insert(closer.end, ";", why)

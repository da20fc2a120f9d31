"""AT_ASSERT and AT_ASSERTM once ended in a brace, so source could leave out the semicolon that they now need."""

from __future__ import annotations

from extsmith.mend.cxx.project import CxxProject
from extsmith.mend.cxx.stream import Stream, is_name
from extsmith.mend.draft import TOO_NEW, Why

_ASSERTS = frozenset(("AT_ASSERT", "AT_ASSERTM"))
_FIRST_TO_NEED_ONE = "1.2"


def _last_call(body: Stream) -> str:
    return body[body.partner.get(len(body) - 1, 0) - 1] if body[len(body) - 1] == ")" else ""


def _ending_in_an_assertion(project: CxxProject) -> frozenset[str]:
    """The assertion macros, and the project's macros that end with one."""
    bodies = [body for file in project.files for body in file.macro_bodies]
    names = set(_ASSERTS) - {body.macro for body in bodies}
    while more := {body.macro for body in bodies if body.macro and _last_call(body) in names} - names:
        names |= more
    return frozenset(names)


def end_assertions(project: CxxProject) -> None:
    if not project.target.reaches("torch", _FIRST_TO_NEED_ONE):
        return
    if all(file.words.isdisjoint(_ASSERTS) for file in project.files):
        return
    names = _ending_in_an_assertion(project)
    for file in project.files:
        if any(project.is_foreign(file, name) for name in _ASSERTS) and not project.may_have_error(
            "expected"
        ):
            continue
        for stream, at in file.uses(names):
            end = stream.after(at + 1)
            if stream[at + 1] == "(" and (is_name(stream[end]) or stream[end] in ("{", "}", "*")):
                closer, following = stream.tokens[end - 1], stream.tokens[end]
                if file.branches_at(closer.start) == file.branches_at(following.start):
                    why = Why(
                        "checks",
                        "AT_ASSERTM;",
                        f"{stream[at]} now needs a semicolon after it",
                        TOO_NEW["torch"],
                    )
                    file.document.insert(closer.end, ";", why)

"""Warp shuffles and votes without a mask, which sm_70 and later lack.

A full mask is right only if every lane takes part, so it is given only where that can be shown.
"""

from __future__ import annotations

from extsmith.knowledge.files import table
from extsmith.mend.cxx.call_graph import CallGraph
from extsmith.mend.cxx.project import CxxProject
from extsmith.mend.draft import TOO_NEW, Why
from extsmith.mend.rules.rewrites import may_be_foreign
from extsmith.model.mends import Unmended

_FIRST_WITHOUT = 700


def _all_reach(program: CallGraph, path: str, offset: int) -> bool:
    file = program.project.file(path)
    streams = (file.code, *file.macro_bodies) if file else ()
    places = [(code, at) for code in streams for at, token in enumerate(code.tokens) if token.start == offset]
    return bool(file and places and program.all_reach(file, *places[0]))


def mask_shuffles(project: CxxProject) -> None:
    if not project.target.reaches("cuda", "9.0"):
        return
    names = frozenset(table("mends/intrinsics")["unsynchronised"])
    programs: list[CallGraph] = []
    for file in project.files:
        for stream, at in file.uses(names):
            name, place = stream[at], stream.tokens[at].start
            if (
                max(file.passes_at(place)) < _FIRST_WITHOUT
                or stream[at - 1] in (".", "->")
                or project.defines(file, name)
                or may_be_foreign(project, file, stream, at)
            ):
                continue
            if not programs:  # a file that no compiler has rejected may still call into a mended header
                programs = [CallGraph(project.whole)]
                programs += [] if project.whole is project else [CallGraph(project, has_all_callers=False)]
            if stream[at + 1] == "(" and all(_all_reach(graph, file.name, place) for graph in programs):
                why = Why(
                    "shuffles",
                    name,
                    f"{name} is now {name}_sync; every lane reaches it, so the mask is full",
                    TOO_NEW["cuda"],
                )
                file.document.replace(stream.span(range(at, at + 2)), f"{name}_sync(0xffffffffu, ", why)
            elif stream[at + 1] == "(" or stream.macro:
                project.draft.remaining.append(
                    Unmended(
                        file=file.name,
                        line=file.document.line_of(place),
                        name=name,
                        code="cuda-too-new",
                        summary=f"{name} does not exist for sm_70 and later, and not every lane provably reaches it",
                        blocking=not stream.macro and programs[-1].is_instantiated(stream, at),
                        advice=f"call {name}_sync with the mask of the lanes that take part, from __ballot_sync",
                    )
                )

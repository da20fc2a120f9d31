"""Warp shuffles and votes without a mask, which sm_70 and later lack.

A full mask is right only if every lane takes part, so it is given only where that can be shown.
"""

from __future__ import annotations

from extsmith.knowledge.files import table
from extsmith.mend.cxx.program import CallGraph
from extsmith.mend.cxx.tree import CxxProject
from extsmith.mend.draft import Why
from extsmith.mend.rules.rewrites import may_be_foreign
from extsmith.model.mends import Unmended

_FIRST_WITHOUT = 700


def _all_reach(program: CallGraph, file: str, offset: int) -> bool:
    unit = program.tree.unit(file)
    streams = (unit.code, *unit.macro_bodies) if unit else ()
    places = [(code, at) for code in streams for at, token in enumerate(code.tokens) if token.start == offset]
    return bool(unit and places and program.all_reach(unit, *places[0]))


def mask_shuffles(tree: CxxProject) -> None:
    if not tree.target.reaches("cuda", "9.0"):
        return
    names = frozenset(table("mends/intrinsics")["unsynchronised"])
    programs: list[CallGraph] = []
    for unit in tree.units:
        for stream, at in unit.uses(names):
            name, place = stream[at], stream.tokens[at].start
            if (
                max(unit.passes_at(place)) < _FIRST_WITHOUT
                or stream[at - 1] in (".", "->")
                or tree.defines(unit, name)
                or may_be_foreign(tree, unit, stream, at)
            ):
                continue
            if not programs:  # a file that no compiler has rejected may still call into a mended header
                programs = [CallGraph(tree.whole)]
                programs += [] if tree.whole is tree else [CallGraph(tree, has_all_callers=False)]
            if stream[at + 1] == "(" and all(_all_reach(each, unit.name, place) for each in programs):
                why = Why(
                    "shuffles", name, f"{name} is now {name}_sync; every lane reaches it, so the mask is full"
                )
                unit.document.replace(stream.span(range(at, at + 2)), f"{name}_sync(0xffffffffu, ", why)
            elif stream[at + 1] == "(" or stream.macro:
                tree.draft.remaining.append(
                    Unmended(
                        file=unit.name,
                        line=unit.document.line_of(place),
                        name=name,
                        code="cuda-too-new",
                        summary=f"{name} does not exist for sm_70 and later, and not every lane provably reaches it",
                        blocking=not stream.macro and programs[-1].is_instantiated(stream, at),
                        advice=f"call {name}_sync with the mask of the lanes that take part, from __ballot_sync",
                    )
                )

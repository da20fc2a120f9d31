"""Removed names whose meaning fits in a few lines: a generated header supplies those that are used."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, partial

from extsmith.knowledge.files import table
from extsmith.mend.cxx.including import Includer
from extsmith.mend.cxx.patterns import Pattern
from extsmith.mend.cxx.tree import CxxProject
from extsmith.mend.cxx.unit import CxxFile, Include
from extsmith.mend.draft import Document, Span, Why
from extsmith.mend.rows import expanded
from extsmith.mend.rules.headers import successor
from extsmith.mend.rules.rewrites import means_the_library
from extsmith.mend.target import Row

_PIECE_MARK = "// --- "
# Of a name that the user has ported by hand in the generated header: as a macro, or as a function.
_DEFINITION = r"#\s*define\s+{0}\b|(?m:^)\w[^\n(]*\b{0}\s*\([^;{{}}]*\)\s*{{"
_CONDITIONAL = re.compile(r"^[ \t]*#[ \t]*(if|endif)", re.MULTILINE)
_STATE_DECLARATION = re.compile(r"extern(?:struct)?THCState\*(\w+);")


@cache
def pieces_of(family: str) -> list[Row]:
    header = table("mends/compat")[family]
    return [{"library": header["library"], **piece} for piece in expanded(header["piece"])]


@dataclass
class _Demand:
    pieces: set[str] = field(default_factory=set)  # by first name
    uses: dict[CxxFile, list[tuple[int, str]]] = field(default_factory=lambda: defaultdict(list))


def _demand(tree: CxxProject, family: str) -> _Demand:
    named = {
        pattern.anchor: (pattern, name, piece)
        for piece in pieces_of(family)
        for name in piece["names"]
        if (pattern := Pattern(name))
    }
    demand = _Demand()
    for unit in tree.cxx_units():
        present = (named[word] for word in unit.words & named.keys())
        lost = (
            p.anchor
            for p, name, piece in present
            if tree.may_match(unit, p) and tree.target.has_lost(piece, name)
        )
        used = cache(partial(tree.namespaces_used, unit))
        for stream, at in unit.uses(frozenset(lost)):
            pattern, name, piece = named[stream[at]]
            match = pattern.match(stream, at, used)
            if match and means_the_library(tree, unit, stream, at, pattern.scope, bool(match.scope)):
                demand.pieces |= {piece["names"][0], *piece.get("needs", ())}
                demand.uses[unit].append((match.span.start, name))
    return demand


def _piece_text(piece: Row) -> str:
    code = f"#ifdef EXTSMITH_THC_GPU\n{piece['code']}#endif\n" if piece.get("gpu") else piece["code"]
    return f"{_PIECE_MARK}{piece['names'][0]}\n{code}"


def _guard(family: str) -> str:
    return re.sub(r"\W", "_", table("mends/compat")[family]["file"]).upper()


def _header_text(family: str, pieces: list[Row]) -> str:
    header, guard = table("mends/compat")[family], _guard(family)
    blocks = [
        f"// {header['title']}\n// Written by extsmith.\n#ifndef {guard}\n#define {guard}\n",
        header["preamble"],
        *map(_piece_text, pieces),
    ]
    return "\n".join((*filter(None, blocks), "#endif\n"))


def _end_of_guard(text: str, family: str) -> int | None:
    """Where the line starts that closes the generated header's include guard."""
    opening, depth = re.search(rf"#\s*ifndef\s+{_guard(family)}\b", text), 1
    for directive in _CONDITIONAL.finditer(text, opening.end()) if opening else ():
        depth += -1 if directive[1] == "endif" else 1
        if not depth:
            return directive.start()
    return None


def _add_pieces(document: Document, family: str, pieces: list[Row], why: Why) -> None:
    """Only inserts, since the user may have edited the header. A piece goes before those that may need it."""
    present = {found[1]: found.start() for found in re.finditer(rf"(?m)^{_PIECE_MARK}(\S+)", document.text)}
    lacking = [piece for piece in pieces if piece["names"][0] not in present]
    end, order = _end_of_guard(document.text, family), [piece["names"][0] for piece in pieces_of(family)]
    if end is None and not present:  # a new file, or the user's own
        document.insert(len(document.text), "\n" * bool(document.text) + _header_text(family, pieces), why)
        return
    for piece in lacking:
        later = [present[name] for name in order[order.index(piece["names"][0]) :] if name in present]
        place = min(later, default=len(document.text) if end is None else end)
        document.insert_lines(place, _piece_text(piece), why)


def _write_header(tree: CxxProject, family: str, demand: _Demand, users: list[CxxFile]) -> str:
    """One for the tree, in the folder that holds all its users. One from an earlier run is added to."""
    base = table("mends/compat")[family]["file"]
    earlier = (tree.draft.document(name) for name in tree.files.all if posixpath.basename(name) == base)
    folder = posixpath.commonpath([posixpath.dirname(unit.name) for unit in users])
    document = next(filter(None, earlier), None) or tree.draft.add(posixpath.join(folder, base))
    used = {name for uses in demand.uses.values() for _, name in uses}
    lacking = {name for name in used if not re.search(_DEFINITION.format(re.escape(name)), document.text)}
    asked = (piece for piece in pieces_of(family) if lacking.intersection(piece["names"]))
    wanted = {name for piece in asked for name in (piece["names"][0], *piece.get("needs", ()))}
    pieces = [piece for piece in pieces_of(family) if piece["names"][0] in wanted and piece["code"]]
    _add_pieces(
        document, family, pieces, Why(family, base, "supplies what the project uses of the removed names")
    )
    return document.name


def _spelled_for(unit: CxxFile, header: str) -> str:
    return f'"{posixpath.relpath(f"/{header}", posixpath.dirname(f"/{unit.name}"))}"'


def _include_for_uses(
    tree: CxxProject, includer: Includer, family: str, header: str, demand: _Demand
) -> None:
    base = posixpath.basename(header)
    document = tree.draft.document(header)
    was_complete = document and not document.is_edited
    for unit, uses in demand.uses.items():
        spelled = _spelled_for(unit, header)
        if was_complete and all(includer.covers(unit, spelled, place) for place, _ in uses):
            continue
        for place, name in sorted(uses):
            includer.add(unit, spelled, place, None)
            unit.document.note(place, Why(family, name, f"{name} now comes from {base}"))


def supply_cccl(tree: CxxProject, includer: Includer) -> None:
    demand = _demand(tree, "cccl")
    if demand.uses:
        header = _write_header(tree, "cccl", demand, list(demand.uses))
        _include_for_uses(tree, includer, "cccl", header, demand)


def _lost_thc_includes(tree: CxxProject, unit: CxxFile) -> list[Include]:
    return [
        include
        for include, own in tree.included_by(unit)
        if not own
        and re.fullmatch(table("mends/headers")["thc"], include.path)
        and unit.passes_at(include.span.start)
        and tree.target.has_header(include.path) is False
        and tree.lacks_header(unit, include.path)
        and not successor(tree.target, include.path)
    ]


def supply_thc(tree: CxxProject, includer: Includer) -> None:
    demand = _demand(tree, "thc")
    lost = {unit: found for unit in tree.cxx_units() if (found := _lost_thc_includes(tree, unit))}
    if not lost and not demand.uses:
        return
    header = _write_header(tree, "thc", demand, [*lost, *demand.uses])
    for unit, includes in lost.items():
        spelled = _spelled_for(unit, header)
        for include in includes:
            why = Why(
                "thc", include.path, f"<{include.path}> is gone; {posixpath.basename(header)} stands in"
            )
            directive = include.directive
            if includer.covers(unit, spelled, directive.start):
                unit.document.replace(Span(directive.start, directive.end), "", why)
            else:
                unit.document.replace(include.span, spelled, why)
                includer.note(unit, spelled, directive.end)
    _include_for_uses(tree, includer, "thc", header, demand)
    if "THCState" in demand.pieces:
        _define_states(tree)


def _define_states(tree: CxxProject) -> None:
    """`extern THCState *state;` named a variable in torch's library, and would now fail the import."""
    declared: list[tuple[CxxFile, Span, Span, str]] = []
    defined = set()
    for unit in tree.cxx_units():
        for code, at in unit.uses(frozenset(["THCState"])):
            first = at - 1 - (code[at - 1] == "struct")
            if found := _STATE_DECLARATION.fullmatch(code.spelling(range(max(0, first), at + 4))):
                ends = code.span(range(first, first + 1)), code.span(range(at + 3, at + 4))
                declared.append((unit, *ends, found[1]))
            elif code[at + 3] in ("=", ";") and code.parent[at] == -1 and code[first] != "static":
                defined.add(code[at + 2])
    for unit, keyword, semicolon, name in declared:
        if name in defined:
            continue
        why = Why("thc", "THCState", f"torch no longer defines `{name}`, and nothing needs it to be set")
        together = sum(
            other in tree.visible(unit) and other_name == name for other, _, _, other_name in declared
        )
        if together > 1:
            guard = f"EXTSMITH_THC_HAS_{name}"
            unit.document.insert_lines(keyword.start, f"#ifndef {guard}\n#define {guard}", None)
            unit.document.append_lines(semicolon.end, "#endif")
        unit.document.replace(keyword, "static", why)
        unit.document.insert(semicolon.start, " = nullptr", None)

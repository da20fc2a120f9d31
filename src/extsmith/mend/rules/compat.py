"""Removed names that take only a few lines to implement: a generated header supplies those that are used."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, partial

from extsmith.cxx.lexer import ScanItem
from extsmith.knowledge.files import table
from extsmith.mend.cxx.file import CxxFile
from extsmith.mend.cxx.include_adder import IncludeAdder
from extsmith.mend.cxx.patterns import Pattern
from extsmith.mend.cxx.project import CxxProject
from extsmith.mend.draft import TOO_NEW, Document, Span, Why
from extsmith.mend.rows import expanded
from extsmith.mend.rules.headers import successor
from extsmith.mend.rules.rewrites import means_the_library
from extsmith.mend.target import Row

_PIECE_MARK = "// --- "
# Matches a macro or function that the user has added to the generated header.
_DEFINITION = r"#\s*define\s+{0}\b|(?m:^)\w[^\n(]*\b{0}\s*\([^;{{}}]*\)\s*{{"
_CONDITIONAL = re.compile(r"^[ \t]*#[ \t]*(if|endif)", re.MULTILINE)
_STATE_DECLARATION = re.compile(r"extern(?:struct)?THCState\*(\w+);")


@cache
def pieces_of(family: str) -> list[Row]:
    header = table("mends/compat")[family]
    pieces = expanded(header["piece"], "names code library gone needs gpu")
    return [{"library": header["library"], **piece} for piece in pieces]


def _why(family: str, name: str, summary: str) -> Why:
    return Why(family, name, summary, TOO_NEW[table("mends/compat")[family]["library"]])


@dataclass
class _NeededPieces:
    pieces: set[str] = field(default_factory=set)  # by first name
    uses: dict[CxxFile, list[tuple[int, str]]] = field(default_factory=lambda: defaultdict(list))


def _needed_pieces(project: CxxProject, family: str) -> _NeededPieces:
    named = {
        pattern.anchor: (pattern, name, piece)
        for piece in pieces_of(family)
        for name in piece["names"]
        if (pattern := Pattern(name))
    }
    needed = _NeededPieces()
    for file in project.cxx_files():
        if file.words.isdisjoint(named):
            continue
        present = (named[word] for word in file.words & named.keys())
        lost = (
            p.anchor
            for p, name, piece in present
            if project.may_match(file, p) and project.target.has_lost(piece, name)
        )
        used = cache(partial(project.namespaces_used, file))
        for stream, at in file.uses(frozenset(lost)):
            pattern, name, piece = named[stream[at]]
            match = pattern.match(stream, at, used)
            if match and means_the_library(project, file, stream, at, pattern.scope, bool(match.scope)):
                needed.pieces |= {piece["names"][0], *piece.get("needs", ())}
                needed.uses[file].append((match.span.start, name))
    return needed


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


def _write_header(project: CxxProject, family: str, needed: _NeededPieces, users: list[CxxFile]) -> str:
    """Writes one header in the folder that holds all its users, or extends the one from an earlier run."""
    base = table("mends/compat")[family]["file"]
    earlier = (
        project.draft.document(name) for name in project.listing.all if posixpath.basename(name) == base
    )
    folder = posixpath.commonpath([posixpath.dirname(file.name) for file in users])
    document = next(filter(None, earlier), None) or project.draft.add(posixpath.join(folder, base))
    used = {name for uses in needed.uses.values() for _, name in uses}
    lacking = {name for name in used if not re.search(_DEFINITION.format(re.escape(name)), document.text)}
    asked = (piece for piece in pieces_of(family) if lacking.intersection(piece["names"]))
    wanted = {name for piece in asked for name in (piece["names"][0], *piece.get("needs", ()))}
    pieces = [piece for piece in pieces_of(family) if piece["names"][0] in wanted and piece["code"]]
    _add_pieces(
        document, family, pieces, _why(family, base, "supplies what the project uses of the removed names")
    )
    return document.name


def _spelled_for(file: CxxFile, header: str) -> str:
    return f'"{posixpath.relpath(f"/{header}", posixpath.dirname(f"/{file.name}"))}"'


def _include_for_uses(
    project: CxxProject, adder: IncludeAdder, family: str, header: str, needed: _NeededPieces
) -> None:
    base = posixpath.basename(header)
    document = project.draft.document(header)
    was_complete = document and not document.is_edited
    for file, uses in needed.uses.items():
        spelled = _spelled_for(file, header)
        if was_complete and all(adder.covers(file, spelled, place) for place, _ in uses):
            continue
        for place, name in sorted(uses):
            adder.add(file, spelled, place, None)
            file.document.note(place, _why(family, name, f"{name} now comes from {base}"))


def supply_cccl(project: CxxProject, adder: IncludeAdder) -> None:
    needed = _needed_pieces(project, "cccl")
    if needed.uses:
        header = _write_header(project, "cccl", needed, list(needed.uses))
        _include_for_uses(project, adder, "cccl", header, needed)


@cache
def _is_thc_header(header: str) -> bool:
    return bool(re.fullmatch(table("mends/headers")["thc"], header))


def _lost_thc_includes(project: CxxProject, file: CxxFile) -> list[ScanItem]:
    return [
        include
        for include in file.includes
        if _is_thc_header(include.subject)
        and project.is_external(file, include)
        and file.passes_at(include.start)
        and project.target.has_header(include.subject) is False
        and project.lacks_header(file, include.subject)
        and not successor(project.target, include.subject)
    ]


def supply_thc(project: CxxProject, adder: IncludeAdder) -> None:
    needed = _needed_pieces(project, "thc")
    lost = {file: found for file in project.cxx_files() if (found := _lost_thc_includes(project, file))}
    if not lost and not needed.uses:
        return
    header = _write_header(project, "thc", needed, [*lost, *needed.uses])
    for file, includes in lost.items():
        spelled = _spelled_for(file, header)
        for include in includes:
            why = _why(
                "thc",
                include.subject,
                f"<{include.subject}> is gone; {posixpath.basename(header)} replaces it",
            )
            if adder.covers(file, spelled, include.start):
                file.document.replace(Span(include.start, include.end), "", why)
            else:
                file.document.replace(Span(*include.span), spelled, why)
                adder.note(file, spelled, include.end)
    _include_for_uses(project, adder, "thc", header, needed)
    if "THCState" in needed.pieces:
        _define_states(project)


def _define_states(project: CxxProject) -> None:
    """`extern THCState *state;` named a variable in torch's library, and would now fail the import."""
    declared: list[tuple[CxxFile, Span, Span, str]] = []
    defined = set()
    for file in project.cxx_files():
        for code, at in file.uses(frozenset(["THCState"])):
            first = at - 1 - (code[at - 1] == "struct")
            if found := _STATE_DECLARATION.fullmatch(code.spelling(range(max(0, first), at + 4))):
                ends = code.span(range(first, first + 1)), code.span(range(at + 3, at + 4))
                declared.append((file, *ends, found[1]))
            elif code[at + 3] in ("=", ";") and code.parent[at] == -1 and code[first] != "static":
                defined.add(code[at + 2])
    for file, keyword, semicolon, name in declared:
        if name in defined:
            continue
        why = _why("thc", "THCState", f"torch no longer defines `{name}`, and nothing needs it to be set")
        together = sum(
            other in project.visible(file) and other_name == name for other, _, _, other_name in declared
        )
        if together > 1:
            guard = f"EXTSMITH_THC_HAS_{name}"
            file.document.insert_lines(keyword.start, f"#ifndef {guard}\n#define {guard}", None)
            file.document.append_lines(semicolon.end, "#endif")
        file.document.replace(keyword, "static", why)
        file.document.insert(semicolon.start, " = nullptr", None)

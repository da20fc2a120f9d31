"""A home-made atomicAdd for a type that CUDA or torch has since taken on."""

from __future__ import annotations

from extsmith.knowledge.files import table
from extsmith.mend.cxx.lexer import Stream, is_name
from extsmith.mend.cxx.tree import CxxProject
from extsmith.mend.cxx.unit import HOST, CxxFile
from extsmith.mend.draft import Why


def _declaration(code: Stream, at: int) -> range | None:
    """Of a plain function at file scope whose name is at `at`. Elsewhere it only hides CUDA's."""
    if code.macro or code.parent[at] != -1 or code[at + 1] != "(" or not is_name(code[at - 1]):
        return None
    first = at
    while is_name(code[first - 1]) or code[first - 1] == "::":
        first -= 1
    body = code.after(at + 1)
    if code[first - 1] == ">" or code[body] not in ("{", ";") or "return" in code.texts[first:at]:
        return None
    return range(first, code.after(body))


def _guard(tree: CxxProject, unit: CxxFile, kind: str, passes: frozenset[int]) -> tuple[str, str] | None:
    """The condition under which it is still needed, and who has it otherwise."""
    rows = table("mends/intrinsics")
    of_cuda = [row for row in rows["atomic_add"] if kind in row["types"]]
    if firsts := [row["arch"] for row in of_cuda if tree.target.reaches("cuda", row["cuda"])]:
        clashes = any(arch == HOST or arch >= firsts[-1] for arch in passes)
        return (f"defined(__CUDA_ARCH__) && __CUDA_ARCH__ < {firsts[-1]}", "CUDA") if clashes else None
    of_torch = rows["torch_atomic_add"]
    together = (tree.outside_headers(tree.closure(root)) for root in tree.roots_of(unit) or [unit])
    if kind in of_torch["types"] and all(not headers.isdisjoint(of_torch["headers"]) for headers in together):
        return "0  // torch has its own", "torch"
    return None


def guard_atomics(tree: CxxProject) -> None:
    if not tree.may_have_error(r"\batomicAdd\b"):
        return
    for unit in tree.units:
        for code, at in unit.uses(frozenset(["atomicAdd"])):
            whole = _declaration(code, at)
            if not whole or "*" not in code.texts[at : code.after(at + 1)]:
                continue
            kind = code.spelling(range(at + 2, code.texts.index("*", at)))
            parameters = code.arguments(at + 1)
            if len(parameters) != 2 or not code.spelling(parameters[1]).removeprefix("const").startswith(
                kind
            ):
                continue  # another overload, which clashes with nothing
            start, end = code.tokens[whole.start].start, code.tokens[whole.stop - 1].end
            guard = _guard(tree, unit, kind, unit.passes_at(start))
            if guard and unit.branches_at(start) == unit.branches_at(end):
                why = Why("atomics", "atomicAdd", f"{guard[1]} has its own atomicAdd for {kind}")
                unit.document.insert_lines(start, f"#if {guard[0]}", None)
                unit.document.note(code.tokens[at].start, why)
                unit.document.append_lines(end, "#endif")

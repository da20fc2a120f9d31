"""A project's own atomicAdd, for a type that CUDA or torch now supports."""

from __future__ import annotations

from extsmith.cxx.any_build import HOST
from extsmith.knowledge.files import table
from extsmith.mend.cxx.file import CxxFile
from extsmith.mend.cxx.project import CxxProject
from extsmith.mend.cxx.stream import Stream, is_name
from extsmith.mend.draft import TOO_NEW, Why


def _declaration(code: Stream, at: int) -> range | None:
    """The declaration of a plain function at file scope. In any other scope it only hides CUDA's."""
    if code.macro or code.parent[at] != -1 or code[at + 1] != "(" or not is_name(code[at - 1]):
        return None
    first = at
    while is_name(code[first - 1]) or code[first - 1] == "::":
        first -= 1
    body = code.after(at + 1)
    if code[first - 1] == ">" or code[body] not in ("{", ";") or "return" in code.texts[first:at]:
        return None
    return range(first, code.after(body))


def _guard(project: CxxProject, file: CxxFile, kind: str, passes: frozenset[int]) -> tuple[str, str] | None:
    """The condition under which it is still needed, and the library that has it otherwise."""
    rows = table("mends/intrinsics")
    of_cuda = [row for row in rows["atomic_add"] if kind in row["types"]]
    if firsts := [row["arch"] for row in of_cuda if project.target.reaches("cuda", row["cuda"])]:
        clashes = any(arch == HOST or arch >= firsts[-1] for arch in passes)
        return (f"defined(__CUDA_ARCH__) && __CUDA_ARCH__ < {firsts[-1]}", "CUDA") if clashes else None
    of_torch = rows["torch_atomic_add"]
    together = (project.outside_headers(project.closure(root)) for root in project.roots_of(file) or [file])
    if kind in of_torch["types"] and all(not headers.isdisjoint(of_torch["headers"]) for headers in together):
        return "0  // torch has its own", "torch"
    return None


def guard_atomics(project: CxxProject) -> None:
    if not project.may_have_error(r"\batomicAdd\b"):
        return
    for file in project.files:
        for code, at in file.uses(frozenset(["atomicAdd"])):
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
            guard = _guard(project, file, kind, file.passes_at(start))
            if guard and file.branches_at(start) == file.branches_at(end):
                why = Why(
                    "atomics",
                    "atomicAdd",
                    f"{guard[1]} has its own atomicAdd for {kind}",
                    TOO_NEW["cuda"],
                )
                file.document.insert_lines(start, f"#if {guard[0]}", None)
                file.document.note(code.tokens[at].start, why)
                file.document.append_lines(end, "#endif")

"""What compilers really read and rejected in a source tree, mapped to the files and lines of the original source."""

from __future__ import annotations

import difflib
import os
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from extsmith.compile.rejections import RejectionReport, name_below, names_in
from extsmith.mend.files import is_generated
from extsmith.project.scripts import files_below

_ERROR = re.compile(
    r"^(?P<file>[^\s:(][^:\n]*?)(?::(?P<line>\d+)(?::\d+)?|\((?P<nvcc_line>\d+)\)): "
    r"(?:fatal |catastrophic )?error[^:\n]*: (?P<message>.*)",
    re.MULTILINE,
)
_HIPIFIED = {"THH": "THC", "hip": "cuda", "HIP": "CUDA"}
_Lines = list[bytes]


class CompilerError(NamedTuple):
    file: str  # absolute if it is outside the tree
    line: int
    message: str


@dataclass(frozen=True, kw_only=True)
class RejectedCompile:
    """One run of a compiler on a file that cannot be compiled unchanged."""

    source: str
    lines: Mapping[str, Mapping[int, frozenset[int]]]  # kept by the preprocessor, by file and __CUDA_ARCH__
    missing: frozenset[str]  # headers that were not found
    foreign: frozenset[str]  # the names in other libraries' headers and in the flags
    errors: tuple[CompilerError, ...]


def needs_mending(report: RejectionReport) -> bool:
    """A file that compiled with a generated header may still fail to link, as with `extern THCState* state`."""
    return report.rejected or any(map(is_generated, report.lines))


def texts_read(reports: Iterable[RejectionReport], top: Path) -> dict[str, bytes]:
    """Call this before the build folder is reset."""
    names = {name for report in reports for name in report.lines}
    return {name: (top / name).read_bytes() for name in names if (top / name).is_file()}


def _stem(name: str) -> str:
    """The part of a file's name that stays the same when it is copied, configured or hipified."""
    return re.sub(r"_?(hip|cuda)", "", posixpath.basename(name).partition(".")[0].lower())


def _line_map(read: _Lines, original: _Lines) -> Callable[[int], int | None]:
    if read == original:
        return lambda line: line
    found: dict[int, int] = {}
    for _, start, end, first, last in difflib.SequenceMatcher(None, read, original).get_opcodes():
        if first < last:
            found |= {at + 1: min(first + at - start + 1, last) for at in range(start, end)}
    return found.get


def _originals(texts: Mapping[str, bytes], top: Path) -> dict[str, tuple[str, Callable[[int], int | None]]]:
    """For each file that was read, the file that it was generated from and how their lines correspond."""
    by_stem = defaultdict(list)
    if not all((top / name).is_file() for name in texts):
        for file in filter(Path.is_file, files_below(top, re.compile(r"\.git"))):
            by_stem[_stem(file.name)].append(file.relative_to(top).as_posix())
    found = {}
    for name, text in texts.items():
        read, is_there = text.splitlines(), (top / name).is_file()
        candidates = [name] if is_there else [] if is_generated(name) else by_stem[_stem(name)]
        lines = {path: (top / path).read_bytes().splitlines() for path in candidates}
        shared = {path: len(set(read).intersection(lines[path])) for path in candidates}
        best = max(sorted(shared), key=shared.__getitem__, default=None)
        if best and (is_there or 2 * shared[best] > len(set(read))):
            found[name] = best, _line_map(read, lines[best])
    return found


def compiles_of(
    reports: Iterable[RejectionReport], texts: Mapping[str, bytes], top: Path
) -> list[RejectedCompile]:
    """`texts` are the files as they were compiled, and `top` holds the original source."""
    originals, real_top = _originals(texts, top), os.path.realpath(top)

    def errors(report: RejectionReport) -> Iterable[CompilerError]:
        for found in _ERROR.finditer(report.errors):
            path, line = os.path.join(report.folder, found["file"]), int(found["line"] or found["nvcc_line"])
            name, line_of = originals.get(name_below(real_top, path) or "", (path, lambda line: line))
            yield CompilerError(name, line_of(line) or 0, found["message"])

    def converted(report: RejectionReport) -> RejectedCompile:
        lines, foreign = {}, set(report.foreign)
        for name, passes in report.lines.items():
            if name in originals:
                original, line_of = originals[name]
                lines[original] = {
                    int(arch): frozenset(filter(None, map(line_of, kept))) for arch, kept in passes.items()
                }
            elif not is_generated(name):
                foreign |= names_in(texts.get(name, b"").decode("latin-1"))
        missing = set(report.missing)
        if any(originals[name][0] != name for name in report.lines.keys() & originals.keys()):
            missing |= {re.sub("|".join(_HIPIFIED), lambda m: _HIPIFIED[m[0]], header) for header in missing}
        return RejectedCompile(
            source=originals.get(report.source, (report.source,))[0],
            lines=lines,
            missing=frozenset(missing),
            foreign=frozenset(map(sys.intern, foreign)),
            errors=tuple(dict.fromkeys(errors(report))),
        )

    return list(map(converted, reports))

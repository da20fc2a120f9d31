"""Finds the files of a project that only a build for ROCm can compile."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from extsmith.cxx.lexer import ScanItem
from extsmith.knowledge.libraries import belongs
from extsmith.mend.cxx.file import CxxFile
from extsmith.mend.cxx.project import CxxProject

_IFNDEF = re.compile(r"!\s*defined\s*\(?\s*(\w+)\s*\)?")


def _is_included_by_default(project: CxxProject, file: CxxFile, include: ScanItem) -> bool:
    """Whether its only conditions are on switches that the build scripts never set."""
    conditions = (file.scan.items[number] for number in file.branches_at(include.start))
    switches = (item.kind == "if" and _IFNDEF.fullmatch(item.subject) for item in conditions)
    return all(
        switch and switch[1] not in project.listing.macros and not switch[1].startswith("_")
        for switch in switches
    )


def _reachable(start: Iterable[CxxFile], following: Callable[[CxxFile], Iterable[CxxFile]]) -> set[CxxFile]:
    found = set(start)
    waiting = list(found)
    while waiting:
        fresh = set(following(waiting.pop())) - found
        found |= fresh
        waiting += fresh
    return found


def without_rocm_files(project: CxxProject, files: list[CxxFile], built: Collection[str]) -> list[CxxFile]:
    """Leaves out the files that include ROCm's headers, and the headers that only those include.

    `built` names the sources that the build is known to compile.
    """
    direct = [
        file
        for file in files
        for include, own in project.included_by(file)
        if not own
        and belongs(include.subject, "rocm-header")
        and _is_included_by_default(project, file, include)
    ]
    if not direct:
        return files
    includers = defaultdict(list)
    for file in files:
        for include, own in project.included_by(file):
            if own and _is_included_by_default(project, file, include):
                includers[own].append(file)

    def included(file: CxxFile) -> list[CxxFile]:
        return [own for _, own in project.included_by(file) if own]

    for_rocm = _reachable(_reachable(direct, includers.__getitem__), included)
    others = _reachable((file for file in files if file not in for_rocm or file.name in built), included)
    return [file for file in files if file in others]

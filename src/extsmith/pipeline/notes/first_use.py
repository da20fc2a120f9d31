"""The installed projects that compile at first use, and what their notes ask of `run`, `env` and `doctor`."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from extsmith.model.environment import Environment
from extsmith.model.needs import Needs
from extsmith.model.version import dotted
from extsmith.probe.packages import Installed, applicable_requirements
from extsmith.project.notes import AppliedNote, note_on
from extsmith.system.notes import load_notes
from extsmith.system.settings import Settings

_BOUNDS_VARIABLE = "EXTSMITH_NOTED_BOUNDS"
_LABELS = {"cmake": "CMake", "cuda": "CUDA"}


@dataclass(frozen=True)
class InstalledProject:
    noted: AppliedNote  # with every switch on, since a program may load any op
    version: str
    unmet: tuple[Requirement, ...]

    def __str__(self) -> str:
        return f"{self.noted.note.name} {self.version}"

    @property
    def bounds(self) -> list[str]:
        note = self.noted.note
        return [
            f"{_LABELS.get(tool, tool)} {dotted(version)} or {side}"
            for pairs, side in ((note.at_least, "later"), (note.at_most, "earlier"))
            for tool, version in pairs
        ]


def noted_projects(machine: Environment, settings: Settings) -> list[InstalledProject]:
    notes, installed, found = load_notes(settings), Installed(machine.python), {}
    for name in dict.fromkeys(note.name for note in notes.projects):
        version = installed.version(name)
        if version and (note := note_on(notes, name, version)):
            unmet = installed.lacking(applicable_requirements(note.requires, machine.python))
            found[installed.folder(name)] = InstalledProject(
                AppliedNote(note, note.switches), version, tuple(unmet)
            )
    return list(found.values())


def compiling_at_first_use(machine: Environment, settings: Settings) -> list[InstalledProject]:
    return [project for project in noted_projects(machine, settings) if project.noted.note.first_use]


def with_their_needs(needs: Needs, projects: list[InstalledProject]) -> Needs:
    for project in projects:
        needs = replace(project.noted.added_to(needs), gpu_code=needs.gpu_code)
    return needs


def bounds_for_child_processes(projects: list[InstalledProject]) -> dict[str, str]:
    """Passes the version bounds to the JIT loads under `run`, which each choose their own toolchain."""
    needs = with_their_needs(Needs(), projects)
    sides = [[pair for pair in pairs if pair[0] != "cmake"] for pairs in (needs.at_least, needs.at_most)]
    return {_BOUNDS_VARIABLE: json.dumps(sides)} if any(sides) else {}


def with_inherited_bounds(needs: Needs) -> Needs:
    sides = json.loads(os.environ.get(_BOUNDS_VARIABLE) or "[[], []]")
    lower, upper = (tuple((tool, tuple(version)) for tool, version in pairs) for pairs in sides)
    return replace(needs, at_least=needs.at_least + lower, at_most=needs.at_most + upper)

"""Finds the notes on a project, and says what they add to its needs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from extsmith.model.arch import Arch
from extsmith.model.needs import Needs
from extsmith.model.notes import Note, Notes, Repository, Switch
from extsmith.model.spec import ConfigSettings
from extsmith.project.release import guessed_names, stated_version
from extsmith.system.notes import load_notes
from extsmith.system.settings import Settings

_OFF = ("", "0", "false", "no", "off")
_NEWEST = Version("9999!0")


@dataclass(frozen=True)
class AppliedNote:
    """A project's note, and the switches that are on."""

    note: Note
    asked: tuple[Switch, ...] = ()
    kernels_are_off: bool = False  # by one of the project's own variables
    archs: tuple[Arch, ...] = ()  # to pass in the note's `arch_variable`

    @classmethod
    def under(cls, note: Note, settings: Settings, config_settings: ConfigSettings = ()) -> AppliedNote:
        variables = {**dict(note.variables), **settings.environ}
        asked = tuple(switch for switch in note.switches if is_on(switch, variables, config_settings))
        return cls(note, asked, any(variables.get(name) == value for name, value in note.kernels_off))

    @property
    def programs(self) -> tuple[str, ...]:
        return _union(self.note.programs, *(switch.programs for switch in self._possible))

    @property
    def variables(self) -> dict[str, str]:
        """The note's variables that the user has not set."""
        return {name: value for name, value in self.note.variables if name not in os.environ}

    @property
    def without_kernels(self) -> bool:
        return bool(self.note.kernels_on_request) and not any(switch.gpu for switch in self.asked)

    @property
    def _possible(self) -> tuple[Switch, ...]:
        return self.note.switches if any(not switch.library for switch in self.asked) else self.asked

    def added_to(self, needs: Needs) -> Needs:
        tools = _union(self.note.tools, *(switch.tools for switch in self._possible))
        return replace(
            needs,
            gpu_code=False if self.without_kernels or self.kernels_are_off else needs.gpu_code,
            build_tools=needs.build_tools.union(tools),
            at_least=tuple(dict.fromkeys(needs.at_least + self.note.at_least)),
            at_most=tuple(dict.fromkeys(needs.at_most + self.note.at_most)),
        )


def _union(*groups: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for group in groups for name in group))


def _merged(earlier: Note, later: Note) -> Note:
    switches = {switch.variable or switch.option: switch for switch in earlier.switches + later.switches}
    requires = {re.split(r"[^\w.-]", line)[0].lower(): line for line in earlier.requires + later.requires}
    stated = {key: value for key, value in vars(later).items() if value is not None}
    return replace(
        replace(earlier, **stated),
        tools=_union(earlier.tools, later.tools),
        programs=_union(earlier.programs, later.programs),
        at_least=tuple(dict(earlier.at_least + later.at_least).items()),
        at_most=tuple(dict(earlier.at_most + later.at_most).items()),
        variables=tuple(dict(earlier.variables + later.variables).items()),
        gpu_variables=tuple(dict(earlier.gpu_variables + later.gpu_variables).items()),
        kernels_off=tuple(dict(earlier.kernels_off + later.kernels_off).items()),
        requires=tuple(requires.values()),
        imports=_union(earlier.imports, later.imports),
        libraries=_union(earlier.libraries, later.libraries),
        hidden_errors=earlier.hidden_errors + later.hidden_errors,
        cache_builds=_union(earlier.cache_builds, later.cache_builds),
        cache_modules=_union(earlier.cache_modules, later.cache_modules),
        switches=tuple(switches.values()),
    )


def entries_on(notes: Notes, name: str) -> list[Note]:
    return [note for note in notes.projects if canonicalize_name(note.name) == canonicalize_name(name)]


def repository_of(notes: Notes, name: str) -> Repository | None:
    return next((note.repository for note in reversed(entries_on(notes, name)) if note.repository), None)


def is_pypi_version(repository: Repository, version: str) -> bool:
    versions = repository.pypi_versions
    return versions is not None and SpecifierSet(versions).contains(version, prereleases=True)


def note_on(notes: Notes, name: str, version: str | None) -> Note | None:
    """A source that states no version is taken to be newer than every release."""
    try:
        release = Version(Version(version).base_version) if version else _NEWEST
    except InvalidVersion:
        release = _NEWEST
    repository = repository_of(notes, name)
    has_namesake = repository and repository.pypi_project and release != _NEWEST
    if repository and has_namesake and is_pypi_version(repository, str(release)):
        return None
    found = [note for note in entries_on(notes, name) if release in SpecifierSet(note.versions)]
    return reduce(_merged, found) if found else None


def is_on(switch: Switch, variables: Mapping[str, str], config_settings: ConfigSettings) -> bool:
    words = {word for pair in config_settings for text in pair for word in re.split(r"[\s=]+", text)}
    return switch.option in words or variables.get(switch.variable or "", "").strip().lower() not in _OFF


def notes_for(
    project: Path, name: str | None, settings: Settings, config_settings: ConfigSettings = ()
) -> AppliedNote:
    """The note for a source that is about to be built or checked. It is empty if the project has none."""
    notes, name = load_notes(settings), name or next(iter(guessed_names(project)), None)
    note = note_on(notes, name, stated_version(project, name)) if name else None
    return AppliedNote.under(note or Note(name=name or ""), settings, config_settings)

"""Puts back, in the private copy, the submodules and files that a checkout or an archive came without."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from extsmith.fetch.alternate_sources import AlternateSource, AlternateSources, made_at
from extsmith.fetch.gitmodules import (
    Filler,
    Restored,
    Submodule,
    declared_in,
    empty_below,
    enclosing_checkout,
    is_empty,
    is_inside,
    pin_of,
    remote_of,
)
from extsmith.fetch.sources import Source, SourceFetcher
from extsmith.project.reader import Project
from extsmith.project.scripts import files_below, text_of

_VENDOR_FOLDER = re.compile(
    r"third[_-]?party|3rd[_-]?party|extern(als?)?|vendor(ed)?|deps|dependencies|submodules?", re.I
)
_WRITTEN_TO = re.compile(
    r"\..*|_?(sk)?build.*|dist|out(puts?)?|bin|lib(64)?|obj|te?mp|logs?|data|.*\.egg-info", re.I
)
_PROSE = re.compile(
    r"(readme|licen[cs]e|copying|changelog|changes|history|authors|news)([._-][\w.-]*)?", re.I
)
_WORD = re.compile(r"[\w.+-]+")


@dataclass
class Restorer:
    fetcher: SourceFetcher
    source: Source
    project: Project
    scratch: Path  # for the other forms of the release

    def __post_init__(self) -> None:
        source = self.source
        self._top, self._root = source.top, source.project
        self._twins = AlternateSources(self.fetcher, source, self.project.name, self.scratch)
        self._filler = Filler(self.fetcher.mirrors, source.top, source.is_local, source.origin)

    def submodules(self) -> list[Restored]:
        """A pinned commit is exact, so it goes first. Then the release's sdist, and last a guess from .gitmodules."""
        done = self._of_enclosing_checkout()
        tried = {self._top / each.path for each in (*self.source.restored, *done)}
        for submodule in [each for each in empty_below(self._top) if each.folder not in tried]:
            done += self._declared(submodule)
            tried.add(submodule.folder)
        for folder in [each for each in self._emptied(self._root) if tried.isdisjoint((each, *each.parents))]:
            if not any(each.is_relative_to(folder) for each in tried):
                done += filter(None, [self._from(self._twins, folder)])
        return done

    def files(self, wanted: Iterable[str]) -> list[Restored]:
        """Headers as they are included, and paths as a build script or its log spells them."""
        done: list[Restored] = []
        for path in dict.fromkeys(filter(None, map(self._spelt_plainly, wanted))):
            given = next(filter(None, (self._wanted_from(twin, path) for twin in self._twins)), None)
            done += filter(None, [given or self._made_up(path)])
        return done

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(self._twins.problems))

    @cached_property
    def _words(self) -> set[str]:
        return set(_WORD.findall(self.project.scripts.text + text_of(self._root / "pyproject.toml")))

    def _of_enclosing_checkout(self) -> list[Restored]:
        """For a project in a folder of a larger repository, which was copied alone."""
        origin = self.source.origin
        checkout = enclosing_checkout(origin) if origin and not (origin / ".git").exists() else None
        if not origin or not checkout:
            return []
        done = []
        for each in declared_in(checkout):
            into = self._top / os.path.relpath(each.folder, origin)
            if is_inside(into, self._top) and is_empty(into) and (pin := pin_of(each)):
                done += self._filler.fill(each, remote_of(checkout) or str(checkout), pin, into=into)
        return done

    def _declared(self, submodule: Submodule) -> list[Restored]:
        pin, parent = pin_of(submodule), submodule.declared_in
        # .gitmodules keeps entries that are long gone, and an sdist leaves out what its build does not use.
        left_empty = submodule.folder.is_dir() and self.source.spec.kind != "index"
        if not (pin or left_empty or submodule.folder.name in self._words):
            return []
        if not pin and (given := self._from(filter(None, [self._twins.sdist]), submodule.folder)):
            return [given]
        done = self._filler.fill(submodule, self._url_of(parent), pin, until=made_at(parent / ".gitmodules"))
        if done[0].problem and (given := self._from(self._twins, submodule.folder)):
            return [
                replace(given, choice=f"{given.choice}, since {done[0].source} failed: {done[0].problem}")
            ]
        return done

    def _url_of(self, parent: Path) -> str | None:
        origin = self.source.origin
        if (parent / ".git").exists():
            return remote_of(parent) or (str(origin / parent.relative_to(self._top)) if origin else None)
        return next(iter(self._twins.repositories), None) if parent in (self._top, self._root) else None

    def _emptied(self, folder: Path) -> Iterator[Path]:
        """Empty folders that the build scripts name. An sdist has no .gitmodules to say what they were."""
        for child in sorted(folder.iterdir()):
            if not child.is_dir() or child.is_symlink() or _WRITTEN_TO.fullmatch(child.name):
                continue
            if not is_empty(child):
                yield from self._emptied(child)
            elif inner := list(self._emptied(child)):
                yield from inner
            elif self._was_emptied(child):
                yield child

    def _was_emptied(self, folder: Path) -> bool:
        if any(map(_VENDOR_FOLDER.fullmatch, folder.relative_to(self._root).parts)):
            return not self._words.isdisjoint((folder.name, folder.parent.name))
        # In a checkout it is the user's own: git makes no empty folders but those of submodules.
        return folder.name in self._words and not (self._top / ".git").exists()

    def _from(self, twins: Iterable[AlternateSource], folder: Path) -> Restored | None:
        if not folder.is_relative_to(self._root):
            return None
        path = folder.relative_to(self._root).as_posix()
        return next(filter(None, (twin.give(path, self._root, self._top) for twin in twins)), None)

    def _spelt_plainly(self, path: str) -> PurePosixPath | None:
        """Below the project, or as the end of a path that is."""
        plain = Path(os.path.normpath(path))
        if plain.is_absolute() and not plain.is_relative_to(self._root):
            return None
        parts = plain.relative_to(self._root).parts if plain.is_absolute() else plain.parts
        return PurePosixPath(*below) if (below := [part for part in parts if part != ".."]) else None

    def _wanted_from(self, twin: AlternateSource, path: PurePosixPath) -> Restored | None:
        files = (file.relative_to(twin.project) for file in files_below(twin.project, re.compile(r"\.git")))
        found = [file for file in files if file.parts[-len(path.parts) :] == path.parts]
        found += [Path(path)] if (twin.project / path).is_dir() else []
        absent = [each for each in found if is_empty(self._root / each)]
        if not absent:
            return None
        file = min(absent, key=lambda each: len(each.parts))
        # What left one header out left out those that it includes.
        folder = next((each for each in reversed(file.parents[:-1]) if is_empty(self._root / each)), None)
        given = twin.give((folder or file).as_posix(), self._root, self._top)
        if given and not folder and file.suffix in (".h", ".hpp", ".cuh", ".inl"):
            for header in files_below(twin.project):
                if header.suffix in (".h", ".hpp", ".cuh", ".inl"):
                    twin.give(header.relative_to(twin.project).as_posix(), self._root, self._top)
            return replace(given, path=f"{given.path} and any other absent header")
        return given

    def _made_up(self, path: PurePosixPath) -> Restored | None:
        """What setup.py reads only to describe the package, an sdist's metadata already holds."""
        file, about = self._root / path, text_of(self._root / "PKG-INFO")
        if os.path.lexists(file) or not is_inside(file, self._top):
            return None
        if path.name == "requirements.txt" and about:
            listings = [
                *self._root.glob("*.egg-info/requires.txt"),
                *self._root.glob("*/*.egg-info/requires.txt"),
            ]
            stated = re.findall(r"^Requires-Dist: *(?!.*\bextra *==)(.+)", about, re.MULTILINE)
            older = re.split(r"^\[", text_of(listings[0]), flags=re.MULTILINE)[0].split() if listings else []
            text = "".join(f"{line}\n" for line in stated or older)
        elif _PROSE.fullmatch(path.name) and path.suffix not in (".py", ".h", ".cpp", ".cu"):
            text = about.partition("\n\n")[2] if path.name.lower().startswith("readme") else ""
        else:
            return None
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
        source = "the release's own metadata" if text else "nothing: an empty file stands in for it"
        return Restored(path=file.relative_to(self._top).as_posix(), source=source)

"""Decides what is missing from the private copy, and where to restore it from."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from extsmith.fetch.gitmodules import (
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
from extsmith.fetch.submodules import SubmoduleFiller
from extsmith.pipeline.restore.alternate_sources import AlternateSource, AlternateSources, made_at
from extsmith.project.reader import Project
from extsmith.project.scripts import files_below, text_of

_VENDOR_FOLDER = re.compile(
    r"third[_-]?party|3rd[_-]?party|extern(als?)?|vendor(ed)?|deps|dependencies|submodules?", re.I
)
_OUTPUT_FOLDER = re.compile(
    r"\..*|_?(sk)?build.*|dist|out(puts?)?|bin|lib(64)?|obj|te?mp|logs?|data|.*\.egg-info", re.I
)
_DOCUMENT_NAME = re.compile(
    r"(readme|licen[cs]e|copying|changelog|changes|history|authors|news)([._-][\w.-]*)?", re.I
)
_HEADER_SUFFIXES = (".h", ".hpp", ".cuh", ".inl")
_WORD = re.compile(r"[\w.+-]+")


@dataclass
class Restorer:
    fetcher: SourceFetcher
    source: Source
    project: Project
    scratch: Path  # where alternate sources are unpacked

    def __post_init__(self) -> None:
        source = self.source
        self._top, self._root = source.top, source.project
        self._alternates = AlternateSources(self.fetcher, source, self.project.name, self.scratch)
        self._filler = SubmoduleFiller(self.fetcher.mirrors, source.top, source.is_local, source.origin)

    def submodules(self) -> list[Restored]:
        """Tries the pinned commit, which is exact, then the release's sdist, then a commit chosen by date."""
        done = self._fill_from_enclosing_checkout()
        tried = {self._top / restored.path for restored in (*self.source.restored, *done)}
        for submodule in [empty for empty in empty_below(self._top) if empty.folder not in tried]:
            done += self._fill_declared(submodule)
            tried.add(submodule.folder)
        for folder in list(self._emptied_folders(self._root)):
            if not any(path.is_relative_to(folder) or folder.is_relative_to(path) for path in tried):
                done += filter(None, [self._copy_folder(self._alternates, folder)])
        return done

    def files(self, wanted: Iterable[str]) -> list[Restored]:
        """`wanted` has header names as in #include, and paths as written in a build script or its log."""
        done: list[Restored] = []
        for path in dict.fromkeys(filter(None, map(self._relative_path, wanted))):
            given = next(
                filter(None, (self._copy_file(alternate, path) for alternate in self._alternates)), None
            )
            done += filter(None, [given or self._from_metadata(path)])
        return done

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(self._alternates.problems))

    @cached_property
    def _script_words(self) -> set[str]:
        return set(_WORD.findall(self.project.scripts.text + text_of(self._root / "pyproject.toml")))

    def _fill_from_enclosing_checkout(self) -> list[Restored]:
        """For a project in a folder of a larger repository, which was copied alone."""
        origin = self.source.origin
        checkout = enclosing_checkout(origin) if origin and not (origin / ".git").exists() else None
        if not origin or not checkout:
            return []
        done = []
        for submodule in declared_in(checkout):
            into = self._top / os.path.relpath(submodule.folder, origin)
            if is_inside(into, self._top) and is_empty(into) and (pin := pin_of(submodule)):
                done += self._filler.fill(submodule, remote_of(checkout) or str(checkout), pin, into=into)
        return done

    def _fill_declared(self, submodule: Submodule) -> list[Restored]:
        pin, parent = pin_of(submodule), submodule.declared_in
        # .gitmodules keeps entries that are long gone, and an sdist leaves out what its build does not use.
        left_empty = submodule.folder.is_dir() and self.source.spec.kind != "index"
        if not (pin or left_empty or submodule.folder.name in self._script_words):
            return []
        if not pin and (given := self._copy_folder(filter(None, [self._alternates.sdist]), submodule.folder)):
            return [given]
        done = self._filler.fill(submodule, self._url_of(parent), pin, until=made_at(parent / ".gitmodules"))
        if done[0].problem and (given := self._copy_folder(self._alternates, submodule.folder)):
            return [
                replace(given, choice=f"{given.choice}, since {done[0].source} failed: {done[0].problem}")
            ]
        return done

    def _url_of(self, parent: Path) -> str | None:
        origin = self.source.origin
        if (parent / ".git").exists():
            return remote_of(parent) or (str(origin / parent.relative_to(self._top)) if origin else None)
        return next(iter(self._alternates.repositories), None) if parent in (self._top, self._root) else None

    def _emptied_folders(self, folder: Path) -> Iterator[Path]:
        """Empty folders that the build scripts name. An sdist has no .gitmodules to say what they were."""
        for child in sorted(folder.iterdir()):
            if not child.is_dir() or child.is_symlink() or _OUTPUT_FOLDER.fullmatch(child.name):
                continue
            if not is_empty(child):
                yield from self._emptied_folders(child)
            elif inner := list(self._emptied_folders(child)):
                yield from inner
            elif self._was_emptied(child):
                yield child

    def _was_emptied(self, folder: Path) -> bool:
        if any(map(_VENDOR_FOLDER.fullmatch, folder.relative_to(self._root).parts)):
            return not self._script_words.isdisjoint((folder.name, folder.parent.name))
        # In a checkout it is the user's own: git makes no empty folders but those of submodules.
        return folder.name in self._script_words and not (self._top / ".git").exists()

    def _copy_folder(self, alternates: Iterable[AlternateSource], folder: Path) -> Restored | None:
        if not folder.is_relative_to(self._root):
            return None
        path = folder.relative_to(self._root).as_posix()
        return next(
            filter(None, (alternate.copy_into(path, self._root, self._top) for alternate in alternates)), None
        )

    def _relative_path(self, path: str) -> PurePosixPath | None:
        """The path relative to the project, or the last parts of such a path."""
        plain = Path(os.path.normpath(path))
        if plain.is_absolute() and not plain.is_relative_to(self._root):
            return None
        parts = plain.relative_to(self._root).parts if plain.is_absolute() else plain.parts
        return PurePosixPath(*below) if (below := [part for part in parts if part != ".."]) else None

    def _copy_file(self, alternate: AlternateSource, path: PurePosixPath) -> Restored | None:
        files = (
            file.relative_to(alternate.project)
            for file in files_below(alternate.project, re.compile(r"\.git"))
        )
        found = [file for file in files if file.parts[-len(path.parts) :] == path.parts]
        found += [Path(path)] if (alternate.project / path).is_dir() else []
        absent = [file for file in found if is_empty(self._root / file)]
        if not absent:
            return None
        file = min(absent, key=lambda candidate: len(candidate.parts))
        # If one header is missing, those that it includes are probably missing too.
        folder = next(
            (parent for parent in reversed(file.parents[:-1]) if is_empty(self._root / parent)), None
        )
        given = alternate.copy_into((folder or file).as_posix(), self._root, self._top)
        if given and not folder and file.suffix in _HEADER_SUFFIXES:
            for header in files_below(alternate.project):
                if header.suffix in _HEADER_SUFFIXES:
                    alternate.copy_into(
                        header.relative_to(alternate.project).as_posix(), self._root, self._top
                    )
            return replace(given, path=f"{given.path} and any other absent header")
        return given

    def _from_metadata(self, path: PurePosixPath) -> Restored | None:
        """Recreates a README, licence or requirements.txt, which setup.py reads only to describe the package."""
        file, metadata = self._root / path, text_of(self._root / "PKG-INFO")
        if os.path.lexists(file) or not is_inside(file, self._top):
            return None
        if path.name == "requirements.txt" and metadata:
            listings = [
                *self._root.glob("*.egg-info/requires.txt"),
                *self._root.glob("*/*.egg-info/requires.txt"),
            ]
            stated = re.findall(r"^Requires-Dist: *(?!.*\bextra *==)(.+)", metadata, re.MULTILINE)
            older = re.split(r"^\[", text_of(listings[0]), flags=re.MULTILINE)[0].split() if listings else []
            text = "".join(f"{line}\n" for line in stated or older)
        elif _DOCUMENT_NAME.fullmatch(path.name) and path.suffix not in (".py", ".h", ".cpp", ".cu"):
            text = metadata.partition("\n\n")[2] if path.name.lower().startswith("readme") else ""
        else:
            return None
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
        source = "the release's own metadata" if text else "nothing: an empty file stands in for it"
        return Restored(path=file.relative_to(self._top).as_posix(), source=source)

"""Finds a release's sdist or repository, which may have files that the given source lacks."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from extsmith.fetch.archives import unpack
from extsmith.fetch.git import is_on_this_machine
from extsmith.fetch.gitmodules import Restored, is_inside
from extsmith.fetch.mirrors import UnavailableError
from extsmith.fetch.sources import Source, SourceFetcher
from extsmith.fetch.specs import parse_spec
from extsmith.fetch.submodules import SubmoduleFiller
from extsmith.model.errors import BlockedError, UsageError
from extsmith.model.spec import without_credentials
from extsmith.project.release import ReleaseIdentity, read_identity, repository_at
from extsmith.project.scripts import files_below, text_of
from extsmith.system.files import remove

_CODE = re.compile(r".*\.(py|pyx|c|cc|cpp|cxx|cu|cuh|h|hpp|hip)")
_FIXED_DATES = (1580601600,)  # what hatch gives every file of an sdist
_EARLIEST_DATE = 1451606400  # 2016: before PyTorch, so the date of a reproducible archive


@dataclass(frozen=True)
class AlternateSource:
    project: Path  # the folder that matches the project's own
    source: str
    revision: str
    choice: str = ""

    def copy_into(self, path: str, project: Path, top: Path) -> Restored | None:
        """Copies a file or folder that lies below the project. Nothing that is there is replaced."""
        given = self.project / path
        files = [given] if given.is_file() else list(files_below(given, re.compile(r"\.git")))
        copies = {file: project / file.relative_to(self.project) for file in files if file.is_file()}
        copies = {
            file: copy
            for file, copy in copies.items()
            if is_inside(file, self.project) and is_inside(copy, top) and not os.path.lexists(copy)
        }
        for file, copy in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy)
        shown = (project / path).relative_to(top).as_posix()
        restored = Restored(path=shown, source=self.source, revision=self.revision, choice=self.choice)
        return restored if copies else None


def made_at(file: Path) -> float | None:
    """When an archive was made, if the date of this file in it can tell."""
    seconds = file.stat().st_mtime
    return seconds if seconds > _EARLIEST_DATE and seconds not in _FIXED_DATES else None


def _has_same_code(project: Path, other: Path) -> bool:
    """The name on an index may be another project's. Half the files must match, which allows for local edits."""
    ours = [file for file in files_below(project) if _CODE.fullmatch(file.name) and text_of(file).strip()]
    same = sum(text_of(file) == text_of(other / file.relative_to(project)) for file in ours)
    theirs = sum(1 for file in files_below(other) if _CODE.fullmatch(file.name) and text_of(file).strip())
    return same > 0 and 2 * same >= min(len(ours), theirs)


@dataclass
class AlternateSources:
    """Each source is fetched on first use."""

    fetcher: SourceFetcher
    source: Source
    name: str | None
    folder: Path
    problems: list[str] = field(default_factory=list)

    @cached_property
    def identity(self) -> ReleaseIdentity:
        return read_identity(self.source.project, self.source.top, self.name)

    @cached_property
    def repositories(self) -> list[str]:
        spec = self.source.spec
        of_archive = (
            repository_at(spec.location) if spec.kind == "archive" and not self.source.is_local else None
        )
        stated = [*filter(None, [of_archive]), *self.identity.repositories]
        return [url for url in dict.fromkeys(stated) if self.source.is_local or not is_on_this_machine(url)]

    @cached_property
    def sdist(self) -> AlternateSource | None:
        if self.source.spec.kind == "index":
            return None
        pins = ((name, version) for name in self.identity.names for version in self.identity.versions)
        return next(filter(None, (self._sdist(*pin) for pin in pins)), None)

    @cached_property
    def repository(self) -> AlternateSource | None:
        if (self.source.top / ".git").exists():
            return None
        return next(filter(None, map(self._checkout, self.repositories)), None)

    def __iter__(self) -> Iterator[AlternateSource]:
        if self.sdist:
            yield self.sdist
        if self.repository:
            yield self.repository

    def _sdist(self, name: str, version: str) -> AlternateSource | None:
        index, folder = self.fetcher.index, self.folder / "sdist"
        remove(folder)
        try:
            url = index.find(parse_spec(f"{name}=={version}")).source
            archive = index.download(url) if url else None
            top = unpack(archive, folder) if archive else None
        except UsageError:
            top = None
        except BlockedError as error:
            self.problems.append(str(error))
            return None
        if not top or not archive:
            self.problems.append(f"the index has no sdist of {name} {version}")
        elif not _has_same_code(self.source.project, top):
            self.problems.append(f"the index's {archive.name} is other code")
        else:
            return AlternateSource(top, archive.name, version, ", the sdist of the same release")
        return None

    def _checkout(self, url: str) -> AlternateSource | None:
        mirrors, folder, shown = self.fetcher.mirrors, self.folder / "repository", without_credentials(url)
        remove(folder)
        try:
            tagged = next(
                filter(None, (mirrors.tagged(url, version) for version in self.identity.versions)), None
            )
            script = next(file for file in sorted(self.source.project.iterdir()) if file.is_file())
            commit = tagged[0] if tagged else mirrors.newest(url, None, made_at(script))[0]
            commit.write_to(folder, url)
        except UnavailableError as error:
            self.problems.append(f"{shown} cannot be read: {error}")
            return None
        scripts = (
            f"{depth}{name}" for depth in ("", "*/", "*/*/") for name in ("setup.py", "pyproject.toml")
        )
        projects = (file.parent for pattern in scripts for file in sorted(folder.glob(pattern)))
        project = next((other for other in projects if _has_same_code(self.source.project, other)), None)
        if not project:
            self.problems.append(f"{shown} holds other code")
            return None
        filled = SubmoduleFiller(mirrors, folder, self.source.is_local).fill_pinned(folder, url)
        self.problems += [str(restored) for restored in filled if restored.problem]
        which = f"its tag {tagged[1]}" if tagged else "the nearest in date, since no tag names this release"
        return AlternateSource(project, shown, commit.id, f" at commit {commit.id[:12]}, {which}")

"""Finds the newest release on the index that fits, by reading each one's source archive in turn."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from extsmith.fetch.archives import unpack
from extsmith.fetch.sources import SourceFetcher
from extsmith.model.cause import Cause
from extsmith.model.errors import ExtsmithError, UsageError
from extsmith.model.fit import Fit, Revision, RevisionSearch
from extsmith.model.spec import Spec
from extsmith.pipeline.analysis.fit.fitter import Fitter, RevisionScan
from extsmith.project.tree import FolderTree
from extsmith.system.files import remove


def _archives(fetcher: SourceFetcher, spec: Spec, not_before: str | None) -> Iterator[tuple[str, str]]:
    """Versions and addresses, newest first. The user's bounds apply, except for an exact pin."""
    requirement = Requirement(spec.location)
    bounds = [
        str(clause)
        for clause in requirement.specifier
        if clause.operator not in ("==", "===") or "*" in clause.version
    ]
    bounds += [f">={not_before}"] if not_before else []
    seen: list[str] = []
    while True:
        wanted = SpecifierSet(",".join([*bounds, *(f"!={version}" for version in seen)]))
        try:
            release = fetcher.index.find(replace(spec, location=f"{requirement.name}{wanted}"))
            is_early = Version(release.version).is_prerelease and not fetcher.pip.is_on("pre")
        except (UsageError, InvalidVersion):
            return
        seen.append(release.version)
        if release.source and not is_early:
            yield release.version, release.source


def search_releases(
    fetcher: SourceFetcher,
    spec: Spec,
    fitter: Fitter,
    scratch: Path,
    *,
    not_before: str | None = None,
    seconds: float = float("inf"),
) -> RevisionSearch:
    deadline, read = time.monotonic() + seconds, 0
    following: tuple[Revision | None, tuple[Cause, ...]] = (None, ())
    try:
        for version, address in _archives(fetcher, spec, not_before):
            if time.monotonic() > deadline:
                return RevisionSearch(
                    None, read, f"only the newest {read} were read; `install --fit` reads them all"
                )
            # A folder of its own, since the scans tell files apart by their paths.
            result = _read(fetcher.index.download(address), fitter, scratch / f"release-{read}")
            revision, read = Revision("release", version), read + 1
            if result and not result.causes:
                fit = Fit(
                    found=revision,
                    config_settings=result.config_settings,
                    broken_by=following[0],
                    causes=following[1],
                )
                return RevisionSearch(fit, read)
            following = (revision, result.causes) if result else following
    except ExtsmithError as error:  # it must not hide the source's own problem
        return RevisionSearch(
            None, read, "only those on this machine were read" if fetcher.pip.offline else str(error)
        )
    return RevisionSearch(None, read)


def _read(archive: Path, fitter: Fitter, folder: Path) -> RevisionScan | None:
    try:
        return fitter.read(FolderTree(unpack(archive, folder)), in_full=True)
    except UsageError:
        return None  # a damaged archive
    finally:
        remove(folder)

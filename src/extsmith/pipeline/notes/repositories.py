"""Decides when a project that is asked for by name comes from its repository and not from an index."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extsmith.fetch.sources import SourceFetcher
from extsmith.fetch.specs import parse_spec
from extsmith.model.errors import BlockedError, UsageError
from extsmith.model.notes import Repository
from extsmith.model.spec import Spec, without_credentials
from extsmith.project.notes import is_pypi_version, repository_of
from extsmith.report.progress import Progress
from extsmith.system.notes import load_notes
from extsmith.system.settings import Settings

if TYPE_CHECKING:
    from extsmith.fetch.index import Release


class UnknownReleaseError(UsageError):
    """Neither the index nor the notes have the version. A publisher may still have a wheel of it."""


@dataclass(frozen=True, kw_only=True)
class RepositoryRelease:
    version: str
    spec: Spec  # of the tag or commit
    by_name: Spec  # for finding a published wheel, which comes first

    @property
    def explanation(self) -> str:
        return f"PyPI has no source of {self.spec.name} {self.version}, so it is taken from {self.spec}"


def _is_from_pypi(repository: Repository, release: Release) -> bool:
    """A mirror hides where a file is from, but PyPI takes no local versions such as 1.0+cu128."""
    has_own_wheel = any(wheel.is_local or "+" in wheel.name for wheel in release.wheels)
    return is_pypi_version(repository, release.version) and not has_own_wheel


@dataclass(frozen=True)
class RepositoryChoice:
    fetcher: SourceFetcher
    settings: Settings
    progress: Progress | None = None  # None to decide without a report

    def release_for(self, spec: Spec) -> RepositoryRelease | None:
        """None if `spec` is to be taken from the index."""
        spec = self.fetcher.pip.constrained(spec)
        if not (repository := self._repository(spec)):
            return None
        name, specifier = spec.name or "", Requirement(spec.location).specifier
        matching = self.on_index(spec)
        if not all(_is_from_pypi(repository, found) for found in matching or self.on_index(parse_spec(name))):
            return None  # the user's own index has this name
        allowed = [pair for pair in repository.releases if specifier.contains(pair[0], prereleases=True)]
        release = _release(spec, repository, *allowed[0]) if allowed and self._may_clone(spec) else None
        if repository.pypi_project:
            return self._among_namesakes(spec, repository, release, matching)
        if release and any(found.source or found.is_pure for found in matching):
            if self.progress and not spec.listed:
                self.progress.note(
                    f"PyPI's {name} ends at {matching[0].version}. "
                    f"For {release.version}, from its repository: extsmith install {name}=={release.version}"
                )
            return None
        if not matching and not allowed and self._may_clone(spec):
            raise _no_such_release(spec, repository)
        return release

    def on_index(self, spec: Spec) -> list[Release]:
        """The index's releases. For a project with a repository, it is no error that there are none."""
        try:
            return self.fetcher.index.releases(spec)
        except (UsageError, BlockedError) as error:
            # An index that is down may be a private one that has the name.
            is_absent = isinstance(error, UsageError) or self.fetcher.pip.offline_by_choice
            if is_absent and self._repository(spec):
                return []
            raise

    def is_origin(self, spec: Spec, direct_url: dict[str, Any] | None) -> bool:
        """Whether an installed package, with this PEP 610 record, is one of the repository's noted releases."""
        repository, record = self._repository(spec), direct_url or {}
        if not repository or record.get("url") != without_credentials(repository.url):
            return False
        return record.get("vcs_info", {}).get("requested_revision") in dict(repository.releases).values()

    def _repository(self, spec: Spec) -> Repository | None:
        return repository_of(load_notes(self.settings), spec.name or "") if spec.kind == "index" else None

    def _may_clone(self, spec: Spec) -> bool:
        """Not with hashes, --no-index, --only-binary, or a name that uv ties to one index."""
        pip, name = self.fetcher.pip, canonicalize_name(spec.name or "")
        search, formats = pip.reading.search, {"only-binary": set[str](), "no-binary": set[str]()}
        for option, value in pip.reading.options:
            formats.get(option, set()).update(value.split(","))
        only_wheels = formats["only-binary"] & {":all:", name} and name not in formats["no-binary"]
        return bool(search.urls) and not (spec.hashes or only_wheels or name in search.rules.pinned)

    def _among_namesakes(
        self, spec: Spec, repository: Repository, release: RepositoryRelease | None, matching: list[Release]
    ) -> RepositoryRelease | None:
        """A dependency or a requirements file means what pip would take. A command means the extension."""
        if not matching:
            if not release and self._may_clone(spec):
                raise _no_such_release(spec, repository)
            return release
        if release and not spec.listed:
            chosen, advice = (
                release,
                f"To install that one: extsmith install {spec.name}=={matching[0].version}",
            )
        else:
            extension = _release(spec, repository, *repository.releases[0]).spec
            chosen, advice = None, f"That one is taken. For the PyTorch extension, name {extension}"
        if self.progress:
            self.progress.warn(f"{spec.name} on PyPI is {repository.pypi_project}. {advice}")
        return chosen


def _release(spec: Spec, repository: Repository, version: str, revision: str) -> RepositoryRelease:
    folder = f"#subdirectory={repository.subdirectory}" if repository.subdirectory else ""
    at = parse_spec(f"git+{repository.url}@{revision}{folder}")
    return RepositoryRelease(
        version=version,
        spec=replace(at, name=spec.name, extras=spec.extras, listed=spec.listed),
        by_name=replace(spec, location=f"{spec.name}=={version}") if repository.pypi_project else spec,
    )


def _no_such_release(spec: Spec, repository: Repository) -> UnknownReleaseError:
    known = ", ".join(version for version, _ in repository.releases)
    other = _release(spec, repository, "", "TAG").spec
    return UnknownReleaseError(
        f"no release fits {spec}",
        f"extsmith knows {known} in its repository. For another: extsmith install '{other}'",
    )

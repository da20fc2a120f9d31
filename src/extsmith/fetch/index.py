"""Finds releases on the user's package indexes, and downloads files into the cache. pip does both."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement

from extsmith.fetch.downloads import PUBLISHED, note_origin, whole_downloads
from extsmith.fetch.pip_process import PipError
from extsmith.fetch.pip_settings import NETWORK_FIX, PipSettings
from extsmith.fetch.search import IndexSearch, is_local
from extsmith.fetch.specs import hashes_in_url, path_in_url
from extsmith.guest.manifest import is_damaged, write_manifest
from extsmith.model.addresses import public_address
from extsmith.model.cause import Fix
from extsmith.model.environment import Python
from extsmith.model.errors import BlockedError, UsageError
from extsmith.model.spec import Spec, without_credentials
from extsmith.system.cache import Cache
from extsmith.system.files import digest_of, file_digest, replacing

_TORCH_HINT = re.compile(r"torch|pt\d|cu\d|rocm|\+cpu")
_ACCESS_DENIED = (401, 403)
_ACCESS_FIX = Fix(
    "Check the user name and token in the index's URL, ~/.netrc or the keyring. "
    "PyTorch's indexes also answer 403 for a name that they lack"
)


@dataclass(frozen=True)
class WheelLink:
    """A wheel for the target Python."""

    name: str  # of the file
    url: str
    metadata: str | None  # its URL, where the index serves it separately (PEP 658)
    publisher: str | None = None  # None for a wheel from the user's indexes and links

    @property
    def is_local(self) -> bool:
        return is_local(self.url)

    @property
    def place(self) -> str:
        return (
            str(path_in_url(self.url).parent)
            if self.is_local
            else urlsplit(self.url).netloc.rpartition("@")[2]
        )


@dataclass(frozen=True)
class Release:
    """The files of one version, and of its local versions such as 1.0+cu121."""

    name: str
    version: str
    source: str | None  # a URL
    wheels: tuple[WheelLink, ...] = ()  # in pip's order of preference

    @property
    def wheel(self) -> str | None:
        return self.wheels[0].url if self.wheels else None

    @property
    def metadata(self) -> str | None:
        return self.wheels[0].metadata if self.wheels else None

    @property
    def is_pure(self) -> bool:
        return bool(self.wheels and self.wheels[0].name.endswith("-none-any.whl"))

    @property
    def may_be_for_another_torch(self) -> bool:
        """Whether it has a compiled wheel in a folder, or one whose name hints at a torch or CUDA."""
        hinted = (wheel.is_local or _TORCH_HINT.search(wheel.name.partition("-")[2]) for wheel in self.wheels)
        return not self.is_pure and any(hinted)


class PackageIndex:
    def __init__(self, pip: PipSettings, python: Python, cache: Cache) -> None:
        self.pip = pip
        self.python = python
        self.cache = cache
        self._found: dict[tuple[str, tuple[str, ...]], list[Release]] = {}
        self._offered: set[str] = set()  # URLs
        self._forgotten: set[WheelLink] = set()

    def find(self, spec: Spec) -> Release:
        """The release that pip would choose."""
        return self.releases(spec)[0]

    def releases(self, spec: Spec) -> list[Release]:
        """In pip's order of preference. Raises if there is none."""
        limited = self.pip.constrained(spec)
        spec = limited if limited.kind == "index" else spec
        key = spec.location, spec.hashes
        if key not in self._found:
            self._found[key] = self._find(Requirement(spec.location), spec.hashes)
        found = self._found[key]
        left = (
            replace(release, wheels=tuple(w for w in release.wheels if w not in self._forgotten))
            for release in found
        )
        return [release for release in left if release.source or release.wheels] or found

    def forget(self, wheels: Iterable[WheelLink]) -> None:
        """Excludes these wheels from later results, so that the source is built."""
        self._forgotten.update(list(wheels))

    def _ask(self, requirement: Requirement, hashes: tuple[str, ...], search: IndexSearch) -> Any:
        name, specifier = requirement.name, str(requirement.specifier)
        try:
            return self.pip.process.ask(
                "find", name=name, specifier=specifier, hashes=hashes, search=asdict(search)
            )
        except PipError as error:
            raise BlockedError("network-failure", f"cannot look up {name}: {error}", NETWORK_FIX) from None

    def _ask_offline(self, requirement: Requirement, hashes: tuple[str, ...]) -> Any:
        """With --offline, a download from other indexes is used if there is none from these."""
        search = self.pip.reading.search
        for origin in [search.identity] + [None] * self.pip.offline_by_choice:
            kept = [entry.as_uri() for entry in whole_downloads(self.cache, origin)]
            if (answer := self._ask(requirement, hashes, search.on_this_machine(kept)))["files"]:
                return answer
        raise self.pip.not_on_this_machine(str(requirement))

    def _find(self, requirement: Requirement, hashes: tuple[str, ...]) -> list[Release]:
        if self.pip.offline:
            return releases_of(requirement.name, self._ask_offline(requirement, hashes)["files"])
        answer = self._ask(requirement, hashes, self.pip.reading.search)
        if answer["files"]:
            self._offered.update(file["url"] for file in answer["files"])
            return releases_of(requirement.name, answer["files"])
        failures = tuple(public_address(f"{url}: {reason}") for url, _, reason in answer["failures"])
        if any(status not in _ACCESS_DENIED for _, status, _ in answer["failures"]):
            self.pip.offline, self.pip.unreachable = True, failures
            return self._find(requirement, hashes)
        if failures and not answer["versions"]:
            summary = f"access was refused by the package index while looking for {requirement.name}"
            raise BlockedError("network-failure", summary, _ACCESS_FIX, evidence=failures)
        raise self._no_match_error(requirement, answer, failures)

    def _no_match_error(self, requirement: Requirement, answer: Any, failures: tuple[str, ...]) -> UsageError:
        name, versions = requirement.name, answer["versions"]
        if not versions and not answer["is_listed"]:
            hint = f"Check the spelling and pip's index settings. For a folder, write ./{name}"
            return UsageError(f"no package named {name} was found", hint)
        python = ".".join(map(str, (self.python.version or ())[:2]))
        hint = (
            f"The newest are {', '.join(versions[:8])}"
            if versions
            else "Its files are for other Pythons or systems, yanked, or ruled out by only-binary or a cutoff date"
        )
        summary = f"no release fits {requirement}" + f" for Python {python}" * bool(python)
        return UsageError(summary, ". Not searched: ".join([hint, *failures]))

    def download(self, url: str, *, from_publisher: bool = False) -> Path:
        """A file whose hash the URL states is fetched once. Any other is fetched again unless offline.

        A publisher is sent none of pip's credentials.
        """
        if url.startswith("file:"):
            file = path_in_url(url)
            if file.parent.parent == self.cache.root / "downloads":
                self.cache.use("downloads", file.parent.name)
            return _checked(file, url)
        entry = self.cache.use("downloads", PUBLISHED * from_publisher + digest_of(without_credentials(url)))
        name = PurePosixPath(unquote(urlsplit(url).path)).name
        file = entry / (name if name.strip(".") else "download")
        with self.cache.writing(entry):
            is_cached = (hashes_in_url(url) or self.pip.offline) and file.is_file() and not is_damaged(entry)
            if not is_cached or not _hash_matches(file, url):
                if self.pip.offline:
                    raise self.pip.not_on_this_machine(public_address(url.partition("#")[0]))
                with replacing(entry) as partial:
                    partial.mkdir()
                    self._fetch(url.partition("#")[0], partial / file.name, from_publisher)
                    _checked(partial / file.name, url)
                    write_manifest(partial)
            note_origin(entry, self.pip.reading.search.identity if url in self._offered else "url")
        return file

    def _fetch(self, url: str, file: Path, from_publisher: bool) -> None:
        try:
            self.pip.process.ask("download", url=url, file=str(file), from_publisher=from_publisher)
        except PipError as error:
            if error.kind == "absent":
                raise UsageError(f"there is no file at {public_address(url)}") from None
            summary = f"cannot download {public_address(url)}"
            raise BlockedError("network-failure", summary, NETWORK_FIX, evidence=(str(error),)) from None


def releases_of(name: str, files: list[dict[str, Any]]) -> list[Release]:
    """A wheel that pip ranks below the source, as it does 1.0 below the source of 1.0+patched, is left out."""
    releases: dict[str, Release] = {}
    for file in files:
        version = file["version"].partition("+")[0]
        key = re.sub(r"(\.0)+$", "", version)  # 1.0 and 1.0.0 are one version
        release = releases.setdefault(key, Release(name, version, None))
        offer = WheelLink(file["name"], file["url"], file["metadata"], file.get("publisher"))
        if release.source or offer in release.wheels:
            continue
        is_wheel = offer.name.endswith(".whl")
        releases[key] = (
            replace(release, wheels=(*release.wheels, offer))
            if is_wheel
            else replace(release, source=offer.url)
        )
    return list(releases.values())


def _hash_matches(file: Path, url: str) -> bool:
    stated = (hash_.partition(":") for hash_ in hashes_in_url(url))
    return all(file_digest(file, algorithm) == digest.lower() for algorithm, _, digest in stated)


def _checked(file: Path, url: str) -> Path:
    if not _hash_matches(file, url):
        summary = f"{file.name} does not have the hash that the index states for it"
        raise BlockedError("network-failure", summary, NETWORK_FIX)
    return file

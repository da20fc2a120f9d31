"""Decides which publishers may be asked for a package's wheels, and asks them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from extsmith.binary.built_for import parse_wheel_name
from extsmith.diagnose.binary.ranking import name_mismatch, wheel_rank
from extsmith.knowledge.publishers import (
    SETTING_WORDS,
    addresses,
    is_worth_asking,
    publishers_covering,
    shipped_publishers,
)
from extsmith.model.environment import Environment, Torch
from extsmith.model.errors import UsageError
from extsmith.model.publishers import Publisher
from extsmith.model.spec import Spec
from extsmith.pipeline.job import Job
from extsmith.report.masking import register_secrets
from extsmith.system.notes import load_notes
from extsmith.system.settings import Settings
from extsmith.toolchain.archs import cpu_switch

if TYPE_CHECKING:
    from extsmith.fetch.index import Release, WheelLink

_SCRIPT = Publisher(name="setup.py", packages=(), kind="template", urls=())  # for the addresses that one gave
_MAX_SCRIPT_URLS = 3  # a script may try several
_MAX_VERSIONS = 3  # to ask for by name, where a publisher has no list


@dataclass(frozen=True)
class Offers:
    """The publishers' wheels whose names do not rule them out for one torch."""

    releases: tuple[Release, ...] = ()  # newest first. In each, the best wheel is first
    asked: tuple[str, ...] = ()  # URLs

    def wheels_of(self, version: str) -> tuple[WheelLink, ...]:
        same = (release for release in self.releases if Version(release.version) == Version(version))
        return next((release.wheels for release in same), ())


def chosen_publishers(settings: Settings) -> tuple[str, ...]:
    """The setting. A pyproject.toml may be a stranger's, so it can only turn publishers off."""
    is_untrusted = "publishers" in settings.untrusted_addresses and settings.publishers != ("none",)
    return () if is_untrusted else settings.publishers


def why_build_is_forced(settings: Settings) -> str | None:
    options = (name for name in ("lock", "rebuild", "audit") if getattr(settings, name))
    return next((f"--{name} asks for a build" for name in options), None)


def trusted_notes(settings: Settings) -> str | None:
    """The notes file, unless only a pyproject.toml names it."""
    return None if "notes" in settings.untrusted_addresses else settings.notes


def install_command(job: Job, requirement: str, publishers: Sequence[str]) -> str:
    """Repeats the options that decide which wheel is found and whether it fits."""
    settings = job.settings
    options = {
        "--python": settings.python,
        "--arch": settings.arch_demanded and ",".join(map(str, (*settings.arch, *settings.gfx))),
        "--notes": trusted_notes(settings),
        "--publishers": ",".join(publishers),
    }
    words = [word for option, value in options.items() if value for word in (option, value)]
    for option, value in job.index_options:
        words += [f"--{option}"] if option in ("no-index", "pre") else [f"--{option}", value]
    return shlex.join(["extsmith", "install", *words, requirement])


class Publishers:
    def __init__(self, job: Job) -> None:
        self.job, self.chosen = job, chosen_publishers(job.settings)
        self.script_urls: dict[str, list[str]] = {}  # by canonical package name

    @cached_property
    def rows(self) -> list[Publisher]:
        """The user's rows replace the shipped ones of the same name. Makers come first."""
        settings = self.job.settings
        own = load_notes(settings).publishers
        if "notes" in settings.untrusted_addresses:
            named, own = own, load_notes(replace(settings, notes=None)).publishers
            if named != own:
                self.job.progress.warn(
                    f"ignoring the publishers in {settings.notes}, since a pyproject.toml may be a stranger's. "
                    "To use them, name the file with --notes"
                )
        if self.chosen != settings.publishers and settings.publishers != ("makers",):
            self.job.progress.warn(
                "ignoring `publishers` in pyproject.toml, since that file may be a stranger's. "
                f"To agree to it, add --publishers {shlex.quote(','.join(settings.publishers))}"
            )
        register_secrets(addresses=[url for row in own for url in row.urls])
        rows = {row.name: row for row in (*shipped_publishers(), *own)}
        for name in (name for name in self.chosen if name not in (*rows, *SETTING_WORDS)):
            known = ", ".join([*SETTING_WORDS, *(row.name for row in rows.values() if row.third_party)])
            raise UsageError(
                f"there is no publisher {name!r}", f"Choose from {known}", code="setting-malformed"
            )
        return sorted(rows.values(), key=lambda row: row.third_party)

    def why_not_asked(self, spec: Spec) -> str | None:
        """What keeps every publisher out, and the address in a setup.py too."""
        pip = self.job.pip
        rules = pip.reading.search.rules
        reasons = {
            "publishers are turned off": self.chosen == ("none",),
            "this command is offline": pip.offline,
            "no index is used": not pip.reading.search.urls,
            "its files are fixed by their hashes": spec.hashes,
            "their wheels have no upload date to compare with the cutoff": rules.cutoff or rules.cutoffs,
            "it is pinned to one index": canonicalize_name(spec.name or "") in rules.pinned,
        }
        forced = why_build_is_forced(self.job.settings)
        return forced or next((reason for reason, applies in reasons.items() if applies), None)

    def takes_script_url(self, spec: Spec) -> bool:
        offered = self.script_urls.get(canonicalize_name(spec.name or ""), ())
        return not self.why_not_asked(spec) and len(offered) < _MAX_SCRIPT_URLS

    def _is_public(self, url: str) -> bool:
        """Whether it is on PyPI, or on an index of a project's makers, such as PyTorch's."""
        indexes = (row for row in shipped_publishers() if row.kind == "index" and not row.third_party)
        hosts = {urlsplit(address).hostname for row in indexes for address in row.urls}
        return urlsplit(url).hostname in (*self.job.pip.reading.pypi_hosts, *hosts)

    def _may_be_a_fork(self, on_index: Sequence[Release]) -> bool:
        """Whether the name may stand for a private package, which a public wheel must not replace.

        By choosing publishers, the user says that the index only mirrors PyPI.
        """
        if not on_index:
            return not (self.chosen or any(map(self._is_public, self.job.pip.reading.search.urls)))
        url = on_index[0].source or on_index[0].wheel or ""
        has_local_version = on_index[0].source and "+" in unquote(urlsplit(url).path.rpartition("/")[2])
        return bool(has_local_version) or not (self.chosen or self._is_public(url))

    def _is_allowed(self, row: Publisher) -> bool:
        return not row.third_party or row.name in self.chosen or "all" in self.chosen

    def _rows_to_ask(self, name: str, on_index: Sequence[Release]) -> list[Publisher]:
        only_own = self._may_be_a_fork(on_index)
        return [
            row
            for row in self.rows
            if canonicalize_name(name) in row.packages
            and self._is_allowed(row)
            and not (only_own and row in shipped_publishers())
        ]

    def offers(
        self, spec: Spec, on_index: Sequence[Release], machines: Sequence[Environment]
    ) -> list[Offers]:
        """One result for each of `machines`, which differ only in their torch."""
        requirement = Requirement(spec.location)
        name, rows = requirement.name, self._rows_to_ask(requirement.name, on_index)
        versions = [release.version for release in on_index[:_MAX_VERSIONS]]
        versions = versions or re.findall(r"==([^,+*=]+)(?![^,+])", str(requirement.specifier))
        from_script = [(_SCRIPT, url) for url in self.script_urls.get(canonicalize_name(name), ())]
        wanted = [
            from_script
            + [
                (row, url)
                for row in rows
                if is_worth_asking(row, machine)
                for url in addresses(row, name, machine, versions)
            ]
            for machine in machines
        ]
        files = self._ask(requirement, {url: row for pairs in wanted for row, url in pairs})
        return [
            self._fitting(name, pairs, files, machine.torch or self.job.torch)
            for pairs, machine in zip(wanted, machines, strict=True)
        ]

    def _ask(self, requirement: Requirement, rows: dict[str, Publisher]) -> dict[str, list[dict[str, Any]]]:
        """The files at each URL."""
        if not rows:
            return {}
        progress = self.job.progress
        progress.stage(f"looking for a ready-made wheel of {requirement.name}")
        answers = self.job.pip.process.ask(
            "published",
            name=requirement.name,
            specifier=str(requirement.specifier),
            addresses={url: row.kind for url, row in rows.items()},
        )
        for url, answer in answers.items():
            if answer["problem"]:
                progress.note(f"cannot ask {urlsplit(url).hostname} for wheels: {answer['problem']}")
        return {url: answer["files"] for url, answer in answers.items()}

    def _fitting(
        self,
        name: str,
        asked: list[tuple[Publisher, str]],
        files: dict[str, list[dict[str, Any]]],
        torch: Torch,
    ) -> Offers:
        from extsmith.fetch.index import releases_of  # slow to import

        variants = (None, torch.variant, *["cpu"] * bool(cpu_switch(self.job.settings)))
        found = [
            (row.third_party, wheel_rank(file["name"], file["url"], torch), file | {"publisher": row.name})
            for row, url in asked
            for file in files[url]
            if not name_mismatch(file["name"], file["url"], torch)
            and parse_wheel_name(file["name"], file["url"]).variant in variants
        ]
        releases = releases_of(name, [file for *_, file in sorted(found, key=lambda entry: entry[:2])])
        releases.sort(key=lambda release: Version(release.version), reverse=True)
        return Offers(tuple(releases), tuple(url for _, url in asked))

    def suggest_others(self, spec: Spec, on_index: Sequence[Release]) -> None:
        """Names the publishers that were not asked and probably have a wheel. This uses no network."""
        name, job = spec.name or "", self.job
        asked = self._rows_to_ask(name, on_index)
        others = [row for row in publishers_covering(name, job.machine, self.rows) if row not in asked]
        if any(not row.third_party for row in others) and not self.chosen:
            command = install_command(job, spec.location, ["makers"])
            job.progress.note(
                f"the makers of {name} probably have a wheel for {job.torch}. They were not asked, since your "
                f"index is not PyPI and {name} may be a private fork there. If it is not: {command}"
            )
        if names := [row.name for row in others if not self._is_allowed(row)]:
            job.progress.note(
                f"a third party ({', '.join(names)}) probably has a wheel of {name} for {job.torch}. "
                f"If you trust it: {install_command(job, spec.location, names)}"
            )

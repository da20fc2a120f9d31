"""`wheels`: lists the ready-made wheels for this machine, and those that another torch would have. It downloads none."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import Version

from extsmith.binary.built_for import parse_wheel_name
from extsmith.diagnose.binary.advice import meets_pin
from extsmith.diagnose.binary.ranking import torch_mismatch
from extsmith.fetch.index import Release, WheelLink
from extsmith.fetch.sources import SourceFetcher
from extsmith.fetch.specs import parse_spec
from extsmith.knowledge.publishers import compute_of, publishers_covering
from extsmith.knowledge.versions import torch_wheels_for
from extsmith.model.environment import Environment, Torch
from extsmith.model.errors import ExtsmithError, UsageError
from extsmith.model.publishers import FoundWheel, PackageWheels, WheelsResult
from extsmith.model.spec import Spec
from extsmith.model.version import dotted
from extsmith.pipeline.install import InstallRequest, complete_request
from extsmith.pipeline.job import Job, open_job
from extsmith.pipeline.notes.repositories import RepositoryChoice, UnknownReleaseError
from extsmith.pipeline.wheelhouse.choice import torch_pins
from extsmith.pipeline.wheelhouse.publishers import Offers, Publishers, install_command
from extsmith.report.masking import mask_address
from extsmith.system.settings import Settings

_MAX_RELEASES = 10  # of the index, whose wheels are looked at
_MAX_VERSIONS = 3  # shown for the installed torch
_MAX_TORCHES = 3  # others shown
_MAX_TORCHES_ASKED = 8


def _other_torches(job: Job, name: str, publishers: Publishers) -> Iterator[Environment]:
    """This machine with other releases of torch, newest first. Each has the CUDA most likely to have a wheel."""
    machine, own = job.machine, job.torch
    for release in (
        reversed(torch_wheels_for(machine.python.version)) if own.variant in ("cpu", "cuda") else ()
    ):
        torch = Torch(version=release.version, variant=own.variant, cxx11_abi=release.cxx11_abi)
        newest_major = (machine.driver_cuda or release.cudas[-1])[0]
        cudas = [cuda for cuda in release.cudas[::-1] if cuda[0] <= newest_major] if own.cuda else [None]
        cudas.sort(key=lambda cuda: (cuda != (own.cuda or ())[:2], cuda != release.default_cuda))
        builds = [replace(torch, cuda=cuda) for cuda in cudas]
        choices = [
            replace(
                machine, torch=replace(build, full_version=f"{dotted(release.version)}+{compute_of(build)}")
            )
            for build in builds
            if (release.version[:2], build.cuda) != ((own.version or ())[:2], own.cuda and own.cuda[:2])
        ]
        covered = [choice for choice in choices if publishers_covering(name, choice, publishers.rows)]
        yield from (covered or choices)[:1]


class _Search:
    """For one package."""

    def __init__(self, job: Job, fetcher: SourceFetcher, publishers: Publishers, spec: Spec) -> None:
        self.job, self.index, self.publishers = job, fetcher.index, publishers
        repositories = RepositoryChoice(fetcher, job.settings, job.progress)
        self.spec = spec
        with suppress(UnknownReleaseError):
            if release := repositories.release_for(spec):  # as in `install`, PyPI's namesake is not meant
                self.spec = release.by_name
        self.name = Requirement(spec.location).name
        self._pins: dict[WheelLink, list[str] | None] = {}
        self._has_publishers = bool(publishers_covering(self.name, Environment(), publishers.rows))
        try:
            self.on_index = repositories.on_index(self.spec)[:_MAX_RELEASES]
        except UsageError as error:
            if not self._has_publishers:
                raise
            job.progress.note(f"on the index, {error}")
            self.on_index = []

    def result(self) -> PackageWheels:
        job, publishers = self.job, self.publishers
        machines = [job.machine, *list(_other_torches(job, self.name, publishers))[:_MAX_TORCHES_ASKED]]
        if reason := publishers.why_not_asked(self.spec):
            if self._has_publishers:
                job.progress.note(f"no publisher was asked for {self.name}: {reason}")
            offers = [Offers()] * len(machines)
        else:
            offers = publishers.offers(self.spec, self.on_index, machines)
            publishers.suggest_others(self.spec, self.on_index)
        here = self._wheels_for(job.torch, offers[0])[:_MAX_VERSIONS]
        newest = self.on_index[0].version if self.on_index else None
        if self.on_index and self.on_index[0].is_pure:
            job.progress.note(
                f"the index's wheel of {self.name} {newest} has no compiled code, so it is not listed"
            )
        others: list[FoundWheel] = []
        if not here or (newest and all(wheel.version != newest for wheel in here)):
            for machine, offered in zip(machines[1:], offers[1:], strict=True):
                wheels = self._wheels_for(machine.torch or job.torch, offered)
                others += [wheel for wheel in wheels[:1] if all(wheel.version != own.version for own in here)]
        return PackageWheels(name=self.name, version=newest, wheels=(*here, *others[:_MAX_TORCHES]))

    def _torch_pins(self, offer: WheelLink) -> list[str] | None:
        """None if the index does not serve its metadata apart from the wheel."""
        if offer.metadata and offer not in self._pins:
            self._pins[offer] = None
            with suppress(ExtsmithError):
                file = self.index.download(offer.metadata, from_publisher=bool(offer.publisher))
                self._pins[offer] = torch_pins(self.job, file.read_text(errors="replace"))
        return self._pins.get(offer)

    def _may_fit(self, offer: WheelLink, torch: Torch) -> bool:
        """By its name, or else by the torch that it requires. Only `install` tries an abi3 wheel on a later torch."""
        built_for = parse_wheel_name(offer.name, offer.url)
        if torch_mismatch(built_for, torch) or built_for.variant not in (None, torch.variant):
            return False
        return bool(built_for.torch) or all(meets_pin(torch, pin) for pin in self._torch_pins(offer) or ())

    def _wheels_for(self, torch: Torch, offers: Offers) -> list[FoundWheel]:
        """The best compiled wheel of each version, newest first. As in `install`, the index comes first."""
        best: dict[Version, FoundWheel] = {}
        for release in (*self.on_index, *offers.releases[:_MAX_RELEASES]):
            if release.is_pure or Version(release.version) in best:
                continue
            if offer := next((offer for offer in release.wheels if self._may_fit(offer, torch)), None):
                best[Version(release.version)] = self._found(release, offer, torch)
        return [best[version] for version in sorted(best, reverse=True)]

    def _found(self, release: Release, offer: WheelLink, torch: Torch) -> FoundWheel:
        settings, is_installed = self.job.settings, torch is self.job.torch
        chosen = self.publishers.chosen if offer.publisher else ()
        commands = [install_command(self.job, f"{self.name}=={release.version}", chosen)]
        if not is_installed:
            pip = [str(self.job.python), "-m", "pip"] if settings.python else ["pip"]
            index = f"https://download.pytorch.org/whl/{compute_of(torch)}"
            commands.insert(
                0, shlex.join([*pip, "install", f"torch=={torch.full_version}", "--index-url", index])
            )
        return FoundWheel(
            version=release.version,
            url=mask_address(offer.url.partition("#")[0]),
            publisher=offer.publisher,
            torch=None if is_installed else torch.full_version,
            names_torch=bool(parse_wheel_name(offer.name, offer.url).torch or self._torch_pins(offer)),
            commands=tuple(commands),
        )


def find_wheels(
    names: Sequence[str], pip_options: tuple[tuple[str, str], ...], settings: Settings
) -> WheelsResult:
    specs = tuple(map(parse_spec, names))
    for spec in (spec for spec in specs if spec.kind != "index"):
        raise UsageError(
            f"{spec} is not the name of a package", "For a wheel that you have, use extsmith inspect"
        )
    with open_job(replace(settings, lock=None, shared_cache=None, workers=None)) as job:
        complete_request(InstallRequest(specs=specs, pip_options=pip_options), job)
        fetcher, publishers = SourceFetcher(job.pip, job.machine.python, job.cache), Publishers(job)
        packages = tuple(_Search(job, fetcher, publishers, spec).result() for spec in specs)
        notes, warnings = tuple(job.progress.notes), tuple(job.progress.warnings)
        return WheelsResult(machine=job.machine, packages=packages, notes=notes, warnings=warnings)

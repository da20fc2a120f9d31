"""Chooses a published wheel in place of a build, if it is sure to be as good as the build."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from email.parser import HeaderParser
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from extsmith.binary.built_for import parse_wheel_name
from extsmith.binary.facts import InspectedPackage
from extsmith.binary.wheel import read_wheel
from extsmith.diagnose.binary.advice import meets_pin, short_list
from extsmith.diagnose.binary.ranking import lacking_archs, name_mismatch, torch_mismatch, wheel_rank
from extsmith.fetch import archives
from extsmith.fetch.sources import SourceFetcher, WheelFile
from extsmith.knowledge.secrets import checked_options
from extsmith.model.cause import Cause, Evidence, Fix
from extsmith.model.errors import ExtsmithError, UsageError
from extsmith.model.spec import ConfigSettings, Spec
from extsmith.model.version import below, find_version
from extsmith.pipeline.notes.noted import with_notes
from extsmith.pipeline.options import further, lacking, options_in_force, tuned_to_a_processor
from extsmith.pipeline.wheelhouse.own_wheel import expect_own_wheel
from extsmith.pipeline.wheelhouse.prebuilt import PrebuiltWheels, TakenWheel
from extsmith.pipeline.wheelhouse.publishers import Offers, why_build_is_forced
from extsmith.probe.packages import applicable_requirements
from extsmith.project.notes import notes_for
from extsmith.project.reader import Project, read_project
from extsmith.system.files import remove
from extsmith.toolchain.archs import cpu_switch

if TYPE_CHECKING:
    from extsmith.fetch.index import Release, WheelLink
    from extsmith.pipeline.job import Job

_MAX_RELEASES = 40
_MAX_REASONS = 4
_MAX_PUBLISHED = 3  # wheels of one release to download from publishers. One can be hundreds of MB


@dataclass(frozen=True)
class _Refusal:
    offer: WheelLink
    cause: Cause
    pin: str | None = None  # on torch


@dataclass(frozen=True)
class _Candidate:
    file: Path
    taken: TakenWheel
    extra_options: list[str]  # the options that it was built with and that were not given
    warning: str | None


def choose_wheel(
    prebuilt: PrebuiltWheels,
    fetcher: SourceFetcher,
    spec: Spec,
    config_settings: ConfigSettings,
    folder: Path,
) -> WheelFile | None:
    """None leaves the entry to a build, or to pip if it has nothing to do with torch."""
    if spec.kind != "index" or (prebuilt.always_builds_named and not spec.listed):
        return None
    return _WheelChoice(prebuilt, fetcher, spec, config_settings, folder).make()


def torch_pins(job: Job, metadata: str) -> list[str]:
    stated = HeaderParser().parsestr(metadata).get_all("Requires-Dist", [])
    requirements = applicable_requirements(stated, job.machine.python)
    return [str(requirement.specifier) for requirement in requirements if requirement.name.lower() == "torch"]


def _other_release(inspected: InspectedPackage, release: Release) -> Cause | None:
    """pip checks an index's wheel against its file name, but not one that it is given as a file."""
    is_same_version = SpecifierSet(f"=={release.version}").contains(
        inspected.version or "0", prereleases=True
    )
    if is_same_version and canonicalize_name(inspected.name) == canonicalize_name(release.name):
        return None
    return Cause("bad-input", f"it holds {inspected.name} {inspected.version}")


class _NoTorchError(Exception):
    """The package has nothing to do with torch."""


class _WheelChoice:
    """The search through the releases of one entry, newest first."""

    def __init__(
        self,
        prebuilt: PrebuiltWheels,
        fetcher: SourceFetcher,
        spec: Spec,
        config_settings: ConfigSettings,
        folder: Path,
    ) -> None:
        self.prebuilt, self.job, self.index = prebuilt, prebuilt.job, fetcher.index
        self.spec, self.config_settings, self.folder = spec, config_settings, folder
        self.refusals: list[_Refusal] = []
        self.releases: list[Release] = []  # on the user's indexes
        self._projects: dict[str | None, Project | None] = {None: None}

    def make(self) -> WheelFile | None:
        try:
            releases = self.releases = self.index.releases(self.spec)[:_MAX_RELEASES]
        except UsageError:  # some projects are not on PyPI, and have only publishers
            if wheel := self._newest_published():
                return wheel
            self._suggest_publishers()
            raise
        newest, buildable = releases[0], next((release for release in releases if release.source), None)
        has_only_source = newest.source and not newest.wheels and not self.job.pip.is_on("prefer-binary")
        if newest.is_pure or has_only_source:
            if wheel := self._best_published(newest, buildable):
                return wheel
            if newest.is_pure:
                self._consider_pure(newest)
            self._before_building(newest)
            return None
        try:
            for release in releases:
                if release.is_pure or self._is_past_this_torch():
                    break
                wheel = self._best_on_index(release, buildable) or self._best_published(release, buildable)
                if wheel:
                    return wheel
                if release.source and not self.job.pip.is_on("prefer-binary"):
                    break
        except _NoTorchError:
            return None
        if not buildable and (wheel := self._newest_published()):
            return wheel
        self._before_building(newest)
        self._explain_refusals(newest, buildable)
        return None

    def _best_on_index(self, release: Release, buildable: Release | None) -> WheelFile | None:
        offers = sorted(release.wheels, key=lambda offer: wheel_rank(offer.name, offer.url, self.job.torch))
        return self._best_of(offers, release, buildable)

    @cached_property
    def _offers(self) -> Offers:
        """Publishers are asked only when the user's indexes have no wheel that fits."""
        publishers = self.prebuilt.publishers
        if publishers.why_not_asked(self.spec):
            return Offers()
        return publishers.offers(self.spec, self.releases, [self.job.machine])[0]

    def _best_published(self, release: Release, buildable: Release | None) -> WheelFile | None:
        offers = self._offers.wheels_of(release.version)
        return self._best_of(offers[:_MAX_PUBLISHED], release, buildable)

    def _newest_published(self) -> WheelFile | None:
        """For a project that has no source on the index, in a version that the index lacks."""
        on_index = {Version(release.version) for release in self.releases}
        others = (release for release in self._offers.releases if Version(release.version) not in on_index)
        release = next(others, None)
        return self._best_published(release, None) if release else None

    def _suggest_publishers(self) -> None:
        if not self.prebuilt.publishers.why_not_asked(self.spec):
            self.prebuilt.publishers.suggest_others(self.spec, self.releases)

    def _before_building(self, newest: Release) -> None:
        self._mention_other_version(newest)
        self._suggest_publishers()
        if self.prebuilt.publishers.takes_script_url(self.spec):
            expect_own_wheel(self.folder, newest.name, self._offers.asked)

    def _project(self, release: Release | None) -> Project | None:
        """Reads the release's source, to learn which build options it has."""
        url = release.source if release else None
        if url and url not in self._projects:
            top = archives.unpack(self.index.download(url), self.folder / "read")
            project = read_project(top)
            noted = notes_for(top, project.name or self.spec.name, self.job.settings, self.config_settings)
            self._projects[url] = with_notes(self.job, project, noted)
            remove(self.folder / "read")
        return self._projects[url]

    def _torch_project(self, release: Release | None) -> Project | None:
        if (
            not release
            or not release.source
            or not archives.may_need_torch(self.index.download(release.source))
        ):
            return None
        project = self._project(release)
        return project if project and project.needs_torch else None

    def _consider_pure(self, release: Release) -> None:
        """A pure wheel is left to pip, unless its source compiles something that was asked for."""
        with suppress(ExtsmithError):
            project = self._torch_project(release) if self.config_settings or not self.spec.listed else None
            given = options_in_force(
                self.job.settings, self.config_settings, project.variables if project else ()
            )
            if project and project.is_extension and (options := lacking({}, given)):
                self.job.progress.note(
                    f"not taking {release.wheels[0].name}: it may lack {short_list(options)}"
                )
                self.index.forget(release.wheels)

    def _mention_other_version(self, newest: Release) -> None:
        def may_fit(offer: WheelLink) -> bool:
            built_for = parse_wheel_name(offer.name, offer.url)
            return bool(offer.publisher or built_for.torch) and not torch_mismatch(built_for, self.job.torch)

        tried = {refusal.offer for refusal in self.refusals}
        tried.update(self._offers.wheels_of(newest.version))
        for release in (*self._offers.releases, *self.releases[1:]):
            if any(may_fit(offer) for offer in release.wheels if offer not in tried):
                self.job.progress.note(
                    f"{newest.name} {newest.version} is the index's newest. There is a wheel of "
                    f"{release.name}=={release.version} for this torch: name that version to take it"
                )
                return

    def _is_past_this_torch(self) -> bool:
        """Once a release pins an earlier torch, older releases will not be for this torch either."""
        pin, torch = self.refusals[-1].pin if self.refusals else None, self.job.torch.version
        pinned = find_version(pin) if pin and pin.startswith("==") else None
        return bool(pinned and torch and below(pinned, torch))

    def _best_of(
        self, offers: Iterable[WheelLink], release: Release, buildable: Release | None
    ) -> WheelFile | None:
        fitting: list[_Candidate] = []
        for offer in offers:
            try:
                outcome = self._consider(offer, release, buildable)
            except ExtsmithError as error:
                outcome = _Refusal(offer, error.causes[0])
            if isinstance(outcome, _Candidate):
                fitting.append(outcome)
                if not outcome.extra_options:
                    break
            elif offer.publisher:
                self.job.progress.note(f"not taking {offer.name} from {offer.place}: {outcome.cause.summary}")
            else:
                self.refusals.append(outcome)
        return self._take(min(fitting, key=lambda wheel: len(wheel.extra_options))) if fitting else None

    def _take(self, wheel: _Candidate) -> WheelFile:
        progress, offer = self.job.progress, wheel.taken.offer
        if wheel.warning:
            progress.warn(wheel.warning)
        if wheel.extra_options:
            progress.note(f"{wheel.file.name} was built with {short_list(wheel.extra_options)}")
        origin = offer.place + (f" (publisher: {offer.publisher})" if offer.publisher else "")
        progress.note(f"taking {offer.name} from {origin}: it fits {self.job.torch}")
        self.prebuilt.taken[wheel.file] = wheel.taken
        return WheelFile(spec=self.spec, path=wheel.file, prebuilt_url=offer.url, publisher=offer.publisher)

    def _consider(
        self, offer: WheelLink, release: Release, buildable: Release | None
    ) -> _Candidate | _Refusal:
        job, built_for = self.job, parse_wheel_name(offer.name, offer.url)
        if cause := self.prebuilt.failed.get(offer.url) or name_mismatch(offer.name, offer.url, job.torch):
            return _Refusal(offer, cause)
        if offer.publisher:
            # Only a wheel that extsmith built with options says which it has, and its name shows that.
            if "_opt" not in offer.name and (options := lacking({}, self._given_options({}, buildable))):
                return _Refusal(offer, Cause("extension-not-built", f"it may lack {short_list(options)}"))
        elif (
            not offer.is_local and not built_for.torch and (refusal := self._before_fetching(offer, release))
        ):
            return refusal
        forced = why_build_is_forced(job.settings)
        if forced and buildable and (built_for.torch or self._torch_project(buildable)):
            return _Refusal(offer, Cause("extension-not-built", forced))
        job.progress.stage(f"inspecting {offer.name}")
        file = self.index.download(offer.url, from_publisher=bool(offer.publisher))
        verdict, needs_driver = self.prebuilt.inspect(file)
        inspected = verdict.inspected
        if not (
            inspected.uses_torch
            or offer.publisher
            or built_for.torch
            or self.refusals
            or (not self.spec.listed and self._torch_project(release))
        ):
            raise _NoTorchError
        archives.check_hashes(file, self.spec.hashes)
        if offer.publisher and (other := _other_release(inspected, release)):
            return _Refusal(offer, other)
        if not verdict.fits:
            return _Refusal(offer, (*verdict.causes, *verdict.doubts)[0], inspected.torch_pin)
        record = read_wheel(file).build_record or {}
        given = self._given_options(record, buildable)
        lacks = forced if forced and buildable else self._may_lack(record, given, inspected, buildable)
        # With no source, a published wheel is all there is, and the option may be meant for another package.
        is_demanded = job.settings.arch_demanded or (built_for.torch and not cpu_switch(job.settings))
        if lacks and (buildable or is_demanded or offer.publisher):
            return _Refusal(offer, Cause("extension-not-built", lacks))
        warning = lacks and f"{release.name} has no source to build, and of its wheel: {lacks}"
        extra = further(checked_options(record.get("options")) or {}, given)
        return _Candidate(file, TakenWheel(offer, verdict, needs_driver), extra, warning)

    def _before_fetching(self, offer: WheelLink, release: Release) -> _Refusal | None:
        """Its source or its metadata may rule it out, and are much smaller than the wheel."""
        has_torch_source = not self.spec.listed and release.source and self._torch_project(release)
        if release.source and not self.spec.listed and not has_torch_source and not self.refusals:
            raise _NoTorchError
        if not offer.metadata:
            return None
        text = self.index.download(offer.metadata).read_text(errors="replace")
        if "torch" not in text.lower() and not has_torch_source and not self.refusals:
            raise _NoTorchError
        for pin in torch_pins(self.job, text):
            if not meets_pin(self.job.torch, pin):
                summary = f"it asks for torch{pin}, and this is {self.job.torch.full_version}"
                return _Refusal(offer, Cause("requirement-conflict", summary), pin)
        return None

    def _given_options(self, record: dict[str, Any], buildable: Release | None) -> dict[str, Any]:
        reads = record.get("reads")
        if checked_options(record.get("options")) is None or not isinstance(reads, list):
            project = self._project(buildable)
            reads = list(project.variables) if project else []
        given = options_in_force(self.job.settings, self.config_settings, map(str, reads))
        given["no_mend"] &= bool(record)  # only extsmith mends
        return given

    def _may_lack(
        self,
        record: dict[str, Any],
        given: dict[str, Any],
        inspected: InspectedPackage,
        buildable: Release | None,
    ) -> str | None:
        """What a build here would give that this wheel may not have."""
        job, own = self.job, checked_options(record.get("options"))
        if options := lacking(own or {}, given):
            return f"it {'is not known to be built with' if own is not None else 'may lack'} {short_list(options)}"
        if tuned := tuned_to_a_processor(own or {}):
            return f"it was built with {short_list(tuned)}, for the processor of the machine that built it"
        if switch := cpu_switch(job.settings):
            return f"it has GPU code, against {switch}" if inspected.gpu_code else None
        if inspected.gpu_code:
            archs = lacking_archs(inspected.gpu_code, job.settings.arch)
            return f"it has no code for {short_list(archs)}" if archs else None
        as_it_would_be_built = (
            own is not None
            and inspected.built_for.variant == job.torch.variant
            and not record.get("cpu_only")
        )
        if job.torch.variant == "cpu" or as_it_would_be_built:
            return None
        project = self._project(buildable)
        asked = job.settings.arch_demanded or job.settings.environ.get("FORCE_CUDA") == "1"
        has_kernels = project.needs.gpu_code if project else asked or record.get("has_kernels")
        return "it has no GPU code" if has_kernels else None

    def _explain_refusals(self, newest: Release, buildable: Release | None) -> None:
        """Reports why no wheel fits. Raises an error if there is no source to build either."""
        reasons = [f"{refusal.offer.name}: {refusal.cause.summary}" for refusal in self.refusals]
        # A source from before the project compiled anything is no substitute for its wheels.
        older = self._project(buildable) if buildable is not newest else None
        if buildable and (buildable is newest or (older and older.is_extension)):
            for reason in reasons[:_MAX_REASONS]:
                self.job.progress.note(f"not taking {reason}")
            if len(reasons) > _MAX_REASONS:
                self.job.progress.note(f"nor {len(reasons) - _MAX_REASONS} more wheels of {newest.name}")
            self.index.forget(offer for release in self.index.releases(self.spec) for offer in release.wheels)
            return
        # A wheel that was downloaded came closer than one that its torch pin ruled out.
        nearest = min(self.refusals, key=lambda refusal: refusal.cause.code == "requirement-conflict")
        ordered = dict.fromkeys([f"{nearest.offer.name}: {nearest.cause.summary}", *reasons])
        summary = f"no wheel of {self.spec} fits {self.job.torch}, and it has no source release to build"
        fix = Fix("build it from its repository", ("extsmith install git+URL",))
        evidence = tuple(Evidence(text) for text in list(ordered)[:_MAX_REASONS])
        raise ExtsmithError(
            Cause(nearest.cause.code, summary, evidence=evidence, fixes=(fix, *nearest.cause.fixes[1:]))
        )

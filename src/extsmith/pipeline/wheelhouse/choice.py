"""Chooses a published wheel in place of a build, if it is sure to be as good as the build."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path
from typing import TYPE_CHECKING, Any

from extsmith.binary.built_for import parse_wheel_name
from extsmith.binary.facts import InspectedPackage
from extsmith.binary.wheel import read_wheel
from extsmith.diagnose.binary.advice import meets_pin, short_list
from extsmith.diagnose.binary.ranking import lacking_archs, torch_mismatch, wheel_rank
from extsmith.fetch import archives
from extsmith.fetch.sources import SourceFetcher, WheelFile
from extsmith.knowledge.secrets import checked_options
from extsmith.model.cause import Cause, Evidence, Fix
from extsmith.model.errors import ExtsmithError
from extsmith.model.spec import ConfigSettings, Spec
from extsmith.model.version import below, find_version
from extsmith.pipeline.notes.noted import with_notes
from extsmith.pipeline.options import further, lacking, options_in_force, tuned_to_a_processor
from extsmith.pipeline.wheelhouse.prebuilt import PrebuiltWheels, TakenWheel
from extsmith.probe.packages import applicable_requirements
from extsmith.project.notes import notes_for
from extsmith.project.reader import Project, read_project
from extsmith.system.files import remove
from extsmith.toolchain.archs import cpu_switch

if TYPE_CHECKING:
    from extsmith.fetch.index import Release, WheelLink

_MAX_RELEASES = 40
_MAX_REASONS = 4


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
        self._projects: dict[str | None, Project | None] = {None: None}

    def make(self) -> WheelFile | None:
        releases = self.index.releases(self.spec)[:_MAX_RELEASES]
        newest, buildable = releases[0], next((release for release in releases if release.source), None)
        if newest.is_pure:
            self._consider_pure(newest)
            return None
        if newest.source and not newest.wheels and not self.job.pip.is_on("prefer-binary"):
            self._mention_older(releases)
            return None
        try:
            for release in releases:
                if release.is_pure or self._is_past_this_torch():
                    break
                if source := self._best_of(release, buildable):
                    return source
                if release.source and not self.job.pip.is_on("prefer-binary"):
                    break
        except _NoTorchError:
            return None
        self._explain_refusals(newest, buildable)
        return None

    def _project(self, release: Release | None) -> Project | None:
        """Reads the release's source, to learn which build options it has."""
        url = release.source if release else None
        if url and url not in self._projects:
            top = archives.unpack(self.index.download(url), self.folder / "read")
            project = read_project(top)
            noted = notes_for(top, project.name, self.job.settings, self.config_settings)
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

    def _mention_older(self, releases: list[Release]) -> None:
        torch = self.job.torch
        for release in releases:
            candidates = (parse_wheel_name(offer.name) for offer in release.wheels)
            if any(built_for.torch and not torch_mismatch(built_for, torch) for built_for in candidates):
                self.job.progress.note(
                    f"building {releases[0].version}, the newest. There is a wheel of "
                    f"{release.name}=={release.version} for this torch: name that version to take it"
                )
                return

    def _is_past_this_torch(self) -> bool:
        """Once a release pins an earlier torch, older releases will not be for this torch either."""
        pin, torch = self.refusals[-1].pin if self.refusals else None, self.job.torch.version
        pinned = find_version(pin) if pin and pin.startswith("==") else None
        return bool(pinned and torch and below(pinned, torch))

    def _best_of(self, release: Release, buildable: Release | None) -> WheelFile | None:
        offers = sorted(release.wheels, key=lambda offer: wheel_rank(offer.name, self.job.torch))
        fitting: list[_Candidate] = []
        for offer in offers:
            try:
                outcome = self._consider(offer, release, buildable)
            except ExtsmithError as error:
                outcome = _Refusal(offer, error.causes[0])
            if isinstance(outcome, _Refusal):
                self.refusals.append(outcome)
                continue
            fitting.append(outcome)
            if not outcome.extra_options:
                break
        return self._take(min(fitting, key=lambda wheel: len(wheel.extra_options))) if fitting else None

    def _take(self, wheel: _Candidate) -> WheelFile:
        progress, offer = self.job.progress, wheel.taken.offer
        if wheel.warning:
            progress.warn(wheel.warning)
        if wheel.extra_options:
            progress.note(f"{wheel.file.name} was built with {short_list(wheel.extra_options)}")
        progress.note(f"taking {offer.name} from {offer.place}: it fits {self.job.torch}")
        self.prebuilt.taken[wheel.file] = wheel.taken
        return WheelFile(spec=self.spec, path=wheel.file, prebuilt_url=offer.url)

    def _consider(
        self, offer: WheelLink, release: Release, buildable: Release | None
    ) -> _Candidate | _Refusal:
        job, built_for = self.job, parse_wheel_name(offer.name)
        if cause := self.prebuilt.failed.get(offer.url) or torch_mismatch(built_for, job.torch):
            return _Refusal(offer, cause)
        if not offer.is_local and not built_for.torch and (refusal := self._before_fetching(offer, release)):
            return refusal
        forced = [
            f"--{name} asks for a build"
            for name in ("lock", "rebuild", "audit")
            if getattr(job.settings, name)
        ]
        if forced and buildable and (built_for.torch or self._torch_project(buildable)):
            return _Refusal(offer, Cause("extension-not-built", forced[0]))
        job.progress.stage(f"inspecting {offer.name}")
        file = self.index.download(offer.url)
        verdict, needs_driver = self.prebuilt.inspect(file)
        inspected = verdict.inspected
        if not (
            inspected.uses_torch
            or built_for.torch
            or self.refusals
            or (not self.spec.listed and self._torch_project(release))
        ):
            raise _NoTorchError
        archives.check_hashes(file, self.spec.hashes)
        if not verdict.fits:
            return _Refusal(offer, (*verdict.causes, *verdict.doubts)[0], inspected.torch_pin)
        record = read_wheel(file).build_record or {}
        given = self._given_options(record, buildable)
        lacks = forced[0] if forced and buildable else self._may_lack(record, given, inspected, buildable)
        # With no source, a published wheel is all there is, and the option may be meant for another package.
        is_demanded = job.settings.arch_demanded or (built_for.torch and not cpu_switch(job.settings))
        if lacks and (buildable or is_demanded):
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
        stated = HeaderParser().parsestr(text).get_all("Requires-Dist", [])
        for pin in (
            str(requirement.specifier)
            for requirement in applicable_requirements(stated, self.job.machine.python)
            if requirement.name.lower() == "torch"
        ):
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

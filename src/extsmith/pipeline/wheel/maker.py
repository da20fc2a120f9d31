"""From one source to one finished wheel: from the cache, or compiled, with another try where that may help."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from extsmith.binary.elf import libraries_in
from extsmith.binary.wheel import Wheel, read_wheel, write_wheel
from extsmith.compile.paths import KEPT_VARIABLE
from extsmith.fetch.archives import unpack
from extsmith.fetch.sources import Source
from extsmith.model.errors import BlockedError, ExtsmithError
from extsmith.model.explanation import ExplainedError
from extsmith.model.needs import Needs
from extsmith.model.spec import ConfigSettings
from extsmith.pipeline.analysis.gate import suspected_needs
from extsmith.pipeline.job import Job
from extsmith.pipeline.layer import Layer
from extsmith.pipeline.plan import PlannedPackage
from extsmith.pipeline.records import BUILD_RECORD, build_record
from extsmith.pipeline.wheel.backend import Attempt, build_wheel
from extsmith.pipeline.wheel.baked_paths import fix_paths, keep_generated
from extsmith.pipeline.wheel.cached import cached_wheel, keep_wheel
from extsmith.pipeline.wheel.editable import InPlace
from extsmith.pipeline.wheel.gpus import gpu_remedy
from extsmith.pipeline.wheel.in_copy import paths_of, reset_cmake_folders, reused_cmake_folders
from extsmith.pipeline.wheel.keys import wheel_key
from extsmith.pipeline.wheel.mend_records import record_mends, tell_recorded_mends, with_advice
from extsmith.pipeline.wheel.mender import Mender
from extsmith.pipeline.wheel.observed import asked_by_name, observe
from extsmith.pipeline.wheel.relink import Relinker
from extsmith.pipeline.wheel.retry import MAX_TRIES, Approach, next_approach, without_what_was_tried
from extsmith.pipeline.wheel.verify import UnpackedWheel, check_gpu_code
from extsmith.system.files import remove, write_json
from extsmith.toolchain.archs import with_gpu_needs


def needs_here(job: Job, needs: Needs) -> Needs:
    needs, notes = with_gpu_needs(needs, job.machine, job.settings)
    for note in notes:
        job.progress.note(note)
    return needs


def unpacked(wheel: Wheel, folder: Path) -> Path:
    """Laid out as in site-packages."""
    site = folder / "site"
    remove(site)
    unpack(wheel.path, site)
    for inner in (*site.glob("*.data/purelib"), *site.glob("*.data/platlib")):
        shutil.copytree(inner, site, dirs_exist_ok=True)
        remove(inner)
    return site


@dataclass(frozen=True)
class _Try:
    approach: Approach
    attempt: Attempt


@dataclass
class WheelMaker:
    job: Job
    item: PlannedPackage
    staging: Layer
    config_settings: ConfigSettings
    obtain_again: Callable[[PlannedPackage], Source]
    verify: Callable[[UnpackedWheel], None]
    stale_cmake_folders: tuple[Path, ...] = ()
    _first: Attempt | None = None  # of a build whose wheel may be kept
    _keys: set[str] = field(default_factory=set)  # of each copy of its source

    def make(self, in_place: InPlace | None, lasting_folder: Path | None) -> UnpackedWheel:
        assert self.item.project
        job = self.job
        approach = Approach(needs=needs_here(job, self.item.project.needs), jobs=job.jobs)
        attempt = replace(self._attempt(approach, self.item.source), lasting_folder=lasting_folder)
        first = _Try(approach, attempt)
        if in_place:
            return self._compile(first, in_place)
        self._first, key = attempt, wheel_key(attempt)
        self._keys = {key}
        entry = job.cache.use("wheels", key)
        with job.cache.writing(
            entry, lambda: job.progress.stage(f"waiting for another build of {self.item.name}")
        ):
            # A cached wheel does not say which tools its last try used, and a lock needs that.
            cached = None if job.settings.rebuild or job.settings.lock else cached_wheel(entry, attempt)
            if cached:
                job.progress.note(
                    f"using the wheel of {cached.wheel.name} built earlier from the same inputs"
                )
                return replace(self._checked(attempt, approach, cached.wheel, None), reads=cached.reads)
            product = self._compile(first, None)
            observed = observe(replace(attempt, wrappers=product.wrappers))
            if len(self._keys) > 1:
                observed.inputs.unsure = "its source was edited between two tries"
            if why := keep_wheel(entry, attempt, product, observed):
                job.progress.echo(f"the wheel of {product.wheel.name} is not kept for reuse: {why}\n")
            return replace(product, reads=asked_by_name(observed.variables))

    def _attempt(self, approach: Approach, source: Source) -> Attempt:
        assert self.item.project
        return Attempt(
            job=self.job,
            source=source,
            project=self.item.project,
            wrappers=self.job.selector.select(approach.needs, approach.standard)
            if approach.needs.compiles
            else None,
            folder=self.item.folder,
            staging=self.staging,
            config_settings=self.config_settings,
            jobs=approach.jobs,
            build_requirements=approach.build_requirements,
            variables=approach.variables,
        )

    def _compile(self, current: _Try, in_place: InPlace | None) -> UnpackedWheel:
        """Tries with other tools are limited. Tries with more mends end when no new one is found."""
        mender, number = Mender(current.attempt, self._fresh_copy), 1
        while True:
            try:
                if product := self._built(current.approach, mender, in_place):
                    mender.tell_what_is_left(failed=False)
                    return product
            except (ExplainedError, BlockedError) as failure:
                if self._drops_cmake_cache(mender.attempt, failure.log):
                    mender.repeat()
                    continue
                if mender.retry_after_failure(failure.log) or mender.retry_as_it_came():
                    continue
                is_explained = isinstance(failure, ExplainedError)
                following = self._retry(current, failure) if is_explained and number < MAX_TRIES else None
                if not following:
                    mender.tell_what_is_left(failed=True)
                    raise self._final(current, failure) from None
                current, number = following, number + 1
                mender.start(current.attempt)

    def _fresh_copy(self) -> Source:
        source = self.obtain_again(self.item)
        if self._first:
            self._keys.add(wheel_key(self._first))
        reset_cmake_folders(self.stale_cmake_folders)
        return source

    def _drops_cmake_cache(self, failed: Attempt, log: Path | None) -> bool:
        """An earlier build's CMake cache holds on to its own compiler, generator and torch."""
        if self.stale_cmake_folders or not log or not (reused := reused_cmake_folders(failed.source, log)):
            return False
        self.job.progress.note(
            f"trying again without the CMake cache of an earlier build in {reused[0].name}/"
        )
        self.stale_cmake_folders = tuple(reused)
        return True

    def _built(self, approach: Approach, mender: Mender, in_place: InPlace | None) -> UnpackedWheel | None:
        """None where the mender has set up another try."""
        log = self.job.new_log(self.item.name)
        raw, compiled = build_wheel(mender.attempt, log)
        if mender.retry_after_build(raw):
            return None
        product = self._finished(approach, mender, raw, log, in_place)
        return (
            None if mender.retry_after_import(product.import_errors) else replace(product, compiled=compiled)
        )

    def _retry(self, failed: _Try, failure: ExtsmithError) -> _Try | None:
        cause = failure.causes[0]
        for_gpus = replace(cause, remedy=gpu_remedy(self.job, failed.attempt.wrappers, failure.log))
        approach, change = (
            next_approach(failed.approach, cause)
            or next_approach(failed.approach, for_gpus)
            or (failed.approach, "")
        )
        approach = replace(approach, needs=suspected_needs(self.job, self.item, approach.needs))
        if approach == failed.approach:
            return None
        if change:
            self.job.progress.note(f"{cause.summary}; trying again with {change}")
        try:
            attempt = self._attempt(approach, failed.attempt.source)
        except BlockedError as blocked:
            if change:
                self.job.progress.warn(f"that cannot be done: {blocked}")
            return None
        if attempt == self._attempt(failed.approach, failed.attempt.source):
            return None  # the new bounds led to the same tools
        if not change:
            self.job.progress.note(f"{cause.summary}; trying again with the tools that the source calls for")
        source = self._fresh_copy()
        return _Try(approach, replace(attempt, source=source, lasting_folder=failed.attempt.lasting_folder))

    def _final(self, failed: _Try, failure: ExtsmithError) -> ExtsmithError:
        if not isinstance(failure, ExplainedError):
            return failure
        return with_advice(failed.attempt, without_what_was_tried(failed.approach, failure))

    def _finished(
        self, approach: Approach, mender: Mender, raw: Path, log: Path, in_place: InPlace | None
    ) -> UnpackedWheel:
        """Relinks and repacks what the backend made."""
        attempt = mender.attempt
        assert attempt.source.top
        job, wheel = self.job, read_wheel(raw)
        job.progress.stage(f"packing {wheel.name}")
        site = unpacked(wheel, attempt.folder)
        paths = paths_of(attempt.source)
        is_first = KEPT_VARIABLE not in dict(attempt.variables)
        if (
            paths
            and is_first
            and (kept := keep_generated(site, attempt.folder / "state", paths, job.progress))
        ):
            mender.repeat((KEPT_VARIABLE, kept))
            return self._finished(approach, mender, build_wheel(mender.attempt, log)[0], log, in_place)
        copies = f"{wheel.dist_info.partition('-')[0]}.libs"
        Relinker(job, attempt.wrappers, site, copies, attempt.source.top, paths).relink(libraries_in(site))
        if paths:
            fix_paths(site, paths, job.progress)
        if in_place:
            Relinker(
                job, attempt.wrappers, None, copies, attempt.source.top, before_writing=in_place.note
            ).relink(in_place.built())
        write_json(
            site / wheel.dist_info / BUILD_RECORD,
            build_record(job, attempt.wrappers.toolchain if attempt.wrappers else None),
        )
        record_mends(mender.mending, site / wheel.dist_info)
        write_wheel(site, wheel.dist_info, raw)
        return self._checked(attempt, approach, read_wheel(raw), log, site, in_place)

    def _checked(
        self,
        attempt: Attempt,
        approach: Approach,
        wheel: Wheel,
        log: Path | None,
        site: Path | None = None,
        in_place: InPlace | None = None,
    ) -> UnpackedWheel:
        site = site or unpacked(wheel, attempt.folder)
        libraries = libraries_in(site) + (in_place.built() if in_place else [])
        product = UnpackedWheel(
            spec=attempt.source.spec,
            wheel=wheel,
            site=site,
            libraries=libraries,
            wrappers=attempt.wrappers,
            log=log,
        )
        if approach.needs.gpu_code:
            check_gpu_code(self.job, product, attempt.project.variables)
        at_first_use = attempt.project.needs.gpu_code is False and any(
            file.endswith((".cpp", ".cu")) for file in wheel.files
        )
        if attempt.project.is_extension and not libraries and not at_first_use:
            self.job.progress.warn(f"{wheel.name} has C++ source, but its build compiled no library")
        self.verify(product)
        tell_recorded_mends(self.job, site / wheel.dist_info)
        return product

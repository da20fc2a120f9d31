"""Decides, from how each try at a build ended, what is mended for the next.

The first try builds the source as it came. Once a compiler has rejected a file that can be mended, the next
try keeps going past every rejected file, so a project needs about three tries however many files it has.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from extsmith.binary.wheel import read_wheel
from extsmith.compile.rejections import RejectionOptions, RejectionReport, reports_in
from extsmith.mend.observed import RejectedCompile, compiles_of, needs_mending, texts_read
from extsmith.mend.plan import plan_for_compiles, plan_for_scripts
from extsmith.mend.result import Mending
from extsmith.mend.scripts import needed_after_failure
from extsmith.mend.target import MendTarget
from extsmith.model.mends import Mend
from extsmith.pipeline.build_log import read_unmasked
from extsmith.pipeline.wheel.backend import Attempt
from extsmith.pipeline.wheel.mend_records import port_command, report_mends, saved_patch
from extsmith.report.mends import change_lines, leftover_lines

# How the names of CUDA's own headers begin. Its include folder may be /usr/include, and hold anybody's.
_OF_CUDA = ("cccl/", "cub/", "thrust/", "cuda", "crt/", "sm_", "device_", "cusparse")
_MAX_OUTPUT_BYTES = 1 << 20
_MAX_SHOWN = 5


def _library_prefixes(target: MendTarget) -> list[str]:
    prefixes = [os.path.realpath(target.torch_root / "include") + os.sep] if target.torch_root else []
    if target.cuda_include:
        prefixes += [os.path.join(os.path.realpath(target.cuda_include), each) for each in _OF_CUDA]
    return prefixes


def _count_libraries(wheel: Path) -> int:
    return sum(".so" in Path(name).suffixes for name in read_wheel(wheel).files)


class Mender:
    """Each `retry_…` method says whether `attempt` is now another try, with its tree made ready."""

    def __init__(self, attempt: Attempt, reset_copy: Callable[[], None]) -> None:
        self._reset_copy = reset_copy
        self._output = ""  # of the failures so far
        self.start(attempt)

    def start(self, attempt: Attempt) -> None:
        """With a tree as it came. What other tools rejected is forgotten, since these may accept it."""
        job, source = attempt.job, attempt.source
        self._given, self._top = attempt, source.top
        self._target = (
            MendTarget.of(job.machine, attempt.wrappers.toolchain) if attempt.wrappers else MendTarget()
        )
        is_allowed = bool(attempt.wrappers) and not job.settings.no_mend and not job.lock.is_replaying
        self._mends_cxx = is_allowed and not source.spec.editable
        self._suggested = Mending()  # for all but C++
        if is_allowed:
            self._suggested = plan_for_scripts(source.top, self._target, source.project)
        self._compiles: list[RejectedCompile] = []
        self._cxx = Mending()
        self._tried: set[tuple[bytes, tuple[str, ...]]] = set()
        self._libraries_unmended: int | None = None  # where the build went on without a rejected file
        self._apply(self._needed(), keep_going=False)
        if job.lock.is_replaying:
            self.mending = self._locked()

    def _locked(self) -> Mending:
        """The lock applies its own patches. They are told and recorded like any others."""
        lock, top = self._given.job.lock, self._top
        names = lock.patched_files(self._given)
        originals = {name: (top / name).read_bytes() for name in names if (top / name).is_file()}
        lock.before_build(self._given)
        files = {name: (top / name).read_bytes() for name in names if (top / name).is_file()}
        changes = tuple(Mend(name, 1, "lock", name, "patched as the lock records") for name in files)
        return Mending(changes, (), files, originals)

    def _needed(self) -> Mending:
        scripts = needed_after_failure(self._suggested, self._output, cxx_is_mended=bool(self._cxx.changes))
        if self._given.source.spec.editable:
            return Mending(remaining=scripts.remaining)
        return self._cxx | scripts

    def _is_new(self, mending: Mending) -> bool:
        return (mending.patch, mending.build_requirements) not in self._tried

    def _apply(self, mending: Mending, *, keep_going: bool) -> None:
        self._tried.add((mending.patch, mending.build_requirements))
        self.mending, self._keeps_going, self._is_final = mending, keep_going, False
        self._reports: list[RejectionReport] | None = None
        mending.apply(self._top)
        for leftover in (each for each in mending.remaining if each.requirement):
            self._given.job.progress.note(f"{leftover.summary}; building with {leftover.requirement}")
        request = RejectionOptions(
            top=os.path.realpath(self._top),
            libraries=_library_prefixes(self._target),
            keep_going=keep_going,
            with_accepted=bool(mending.files.keys() - mending.originals.keys()),  # see `needs_mending`
        )
        self.attempt = replace(
            self._given,
            build_requirements=(*self._given.build_requirements, *mending.build_requirements),
            rejection_options=request if self._mends_cxx else None,
        )

    def _observed(self) -> list[RejectionReport]:
        if self._reports is None:
            self._reports = list(filter(needs_mending, reports_in(self.attempt.state)))
        return self._reports

    @property
    def _had_rejections(self) -> bool:
        return any(report.rejected for report in self._observed())

    def _retry(self, *, must: bool) -> bool:
        """With more mends if any are called for. If not, and it `must`, with the same ones to the end."""
        reports, project = self._observed(), self._given.source.project
        if not reports and not self._is_new(self._needed()):
            return False
        texts = texts_read(reports, self._top)
        self._reset_copy()
        if reports:
            self._compiles += compiles_of(reports, texts, self._top)
            self._cxx = plan_for_compiles(self._top, self._target, project, self._compiles)
        if self._is_new(needed := self._needed()):
            if needed.changes:
                self._given.job.progress.note("the source does not build as it is; trying again with mends")
            self._apply(needed, keep_going=bool(self._cxx.changes))
            return True
        if must:
            self._apply(self.mending, keep_going=False)
            self._is_final = True
        return must

    def repeat(self, *variables: tuple[str, str]) -> None:
        """Sets up the last try again, in a fresh copy."""
        self._reset_copy()
        self._apply(self.mending, keep_going=False)
        self.attempt = replace(self.attempt, variables=(*self.attempt.variables, *variables))

    def retry_after_build(self, wheel: Path) -> bool:
        """A build may succeed without a rejected file: an optional extension, or a test of the compiler."""
        if self._had_rejections and not self._is_final:
            if not self._cxx.changes:
                self._libraries_unmended = _count_libraries(wheel)
            return self._retry(must=True)
        # Mends that bring no library back have only changed the answer to a test.
        unmended = self._libraries_unmended
        return unmended is not None and _count_libraries(wheel) <= unmended and self.retry_without_mends()

    def retry_after_import(self, errors: list[str]) -> bool:
        self._output += "\n".join(errors)
        return self._is_new(self._needed()) and self._retry(must=True)

    def retry_after_failure(self, log: Path | None) -> bool:
        if log and log.is_file():
            self._output += read_unmasked(log, self._given.job.progress)[-_MAX_OUTPUT_BYTES:].decode(
                errors="replace"
            )
        return self._retry(must=self._keeps_going and self._had_rejections)

    def retry_without_mends(self) -> bool:
        """Gives up the C++ mends of a project that built without them."""
        if self._libraries_unmended is None or not self.mending.files.keys() & self._cxx.files.keys():
            return False
        self._cxx, self._mends_cxx, self._libraries_unmended = Mending(), False, None
        self._reset_copy()
        self._apply(self._needed(), keep_going=False)
        return True

    def report_unmended(self, *, failed: bool) -> None:
        job, changes = self._given.job, self.mending.changes
        if failed and changes:
            report_mends(job, changes, saved_patch(job.cache, self.mending.patch))
        left = (*self._cxx.remaining, *self._suggested.remaining)
        for line in leftover_lines(each for each in left if not each.requirement):
            job.progress.warn(line)
        unmended = [each for each in self._suggested.changes if each not in changes and each.rule != "cmake"]
        if lines := change_lines(unmended)[:_MAX_SHOWN]:
            how = (
                port_command(self._given) if self._given.source.is_local else "`extsmith port` prints a patch"
            )
            job.progress.warn(f"these lines will fail if they run: {'; '.join(lines)}. To mend them: {how}")

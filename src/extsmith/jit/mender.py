"""Builds old source from a mended private copy, after the unchanged source has failed to compile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from extsmith.compile.path_map import CopyPaths, PathMap
from extsmith.compile.rejections import RejectionOptions, RejectionReport, reports_in
from extsmith.guest.inputs import Inputs
from extsmith.guest.jit.entries import CachedLibrary
from extsmith.jit.choice import ToolChoice
from extsmith.jit.context import JitContext
from extsmith.jit.library import LibraryMaker
from extsmith.jit.private_copy import PrivateCopy
from extsmith.jit.steps import StepError, StepRunner, open_runner
from extsmith.knowledge.causes import is_mendable
from extsmith.mend.observed import RejectedCompile, compiles_of, needs_mending, texts_read
from extsmith.mend.plan import plan_for_compiles, plan_mends
from extsmith.mend.result import Mending
from extsmith.mend.target import MendTarget
from extsmith.model.cause import Cause
from extsmith.pipeline.job import Job
from extsmith.pipeline.wheel.mend_records import report_mends, saved_patch
from extsmith.pipeline.wheel.mender import library_prefixes
from extsmith.report.mends import leftover_lines
from extsmith.report.progress import Progress
from extsmith.system.files import remove


class _CopyLibraryMaker(LibraryMaker):
    """Its objects depend on the files of the copy, and its library on the user's."""

    def __init__(
        self, context: JitContext, choice: ToolChoice, runner: StepRunner, copy: PrivateCopy
    ) -> None:
        super().__init__(replace(context, request=copy.request), choice, runner)
        self._copy = copy

    def _external_paths(self) -> Callable[[str], str | None]:
        external_path = super()._external_paths()
        return lambda path: path if self._copy.holds(path) else external_path(path)

    def _library_inputs(self, inputs: Inputs) -> Inputs:
        return self._copy.users_inputs(inputs).moved(super()._external_paths())


@dataclass(frozen=True)
class JitMender:
    context: JitContext
    job: Job
    choice: ToolChoice
    target: MendTarget

    def build(self, entry: str, jobs: int, causes: Sequence[Cause]) -> CachedLibrary | None:
        """None if there is nothing to mend. Raises a StepError if the mended source fails too."""
        # Its path is the same each time, so that the objects of unchanged files are reused after an edit.
        root = self.context.store.use("jit", f"{entry}-source")
        copy = PrivateCopy(self.context.request, root)
        try:
            copy.reset()
            # Finding out what the compiler rejects takes another compile, which a typo should not cost.
            may_be_old = any(is_mendable(cause.code) for cause in causes)
            if may_be_old or plan_mends(copy.top, self.target, cxx_only=True).changes:
                return self._build(copy, entry, jobs)
            return None
        finally:
            remove(root)

    def _build(self, copy: PrivateCopy, entry: str, jobs: int) -> CachedLibrary | None:
        """The first try is unchanged. Each later one has the mends for all that was rejected so far."""
        mending, tried, compiles = Mending(), set[bytes](), list[RejectedCompile]()
        while True:
            tried.add(mending.patch)
            mending.apply(copy.top)
            outcome, reports = self._try(copy, entry, jobs)
            if not isinstance(outcome, StepError):
                self._report(mending)
                return outcome
            texts = texts_read(reports, copy.top)
            copy.reset()
            compiles += compiles_of(reports, texts, copy.top)
            planned = plan_for_compiles(copy.top, self.target, copy.top, compiles)
            if planned.patch in tried:
                self._report(replace(mending, remaining=planned.remaining))
                if not mending.changes:
                    return None
                raise StepError(copy.with_users_paths(str(outcome)))
            self.job.progress.note("the source does not build as it is; trying again with mends")
            mending = planned

    def _try(
        self, copy: PrivateCopy, entry: str, jobs: int
    ) -> tuple[CachedLibrary | StepError, list[RejectionReport]]:
        # The first compile has shown its notes, and these would name the copy.
        context = replace(self.context, progress=Progress(quiet=True, verbose=self.context.settings.verbose))
        with open_runner(context, self.choice, jobs) as runner:
            libraries = library_prefixes(self.target)
            RejectionOptions(top=str(copy.top), libraries=libraries, keep_going=False).write(runner.folder)
            paths = CopyPaths(str(copy.root), copy.with_users_paths(f"{copy.top}/"))  # for __FILE__
            variables = {**runner.variables, **PathMap({}, paths).variables(copy.root, 0)}
            runner = replace(runner, variables=variables, keeps_going=True)
            maker = _CopyLibraryMaker(self.context, self.choice, runner, copy)
            try:
                return maker.make(self.context.store.use("jit", entry)), []
            except StepError as error:
                return error, list(filter(needs_mending, reports_in(runner.folder)))

    def _report(self, mending: Mending) -> None:
        if mending.changes:
            report_mends(self.job, mending.changes, saved_patch(self.job.cache, mending.patch))
        for line in leftover_lines(mending.remaining):
            self.job.progress.warn(line)

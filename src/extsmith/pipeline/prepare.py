"""Makes a source ready to build, before any tool is downloaded and any of its code is run."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace

from extsmith.fetch.git import branch_of, stay_on
from extsmith.fetch.gitmodules import Restored
from extsmith.fetch.revisions import other_commit, other_release
from extsmith.fetch.sources import Source, SourceFetcher
from extsmith.fetch.submodules import Restorer
from extsmith.model.cause import Cause, Remedy
from extsmith.model.spec import ConfigSettings
from extsmith.pipeline.analysis.gate import files_wanted, first_needs, libraries_wanted, stop_if_blocked
from extsmith.pipeline.job import Job
from extsmith.pipeline.notes.noted import NotedBuild, noted_build
from extsmith.pipeline.plan import PlannedPackage
from extsmith.project.reader import read_project
from extsmith.system.files import remove
from extsmith.toolchain.libraries import downloadable


@dataclass(frozen=True)
class Preparer:
    job: Job
    fetcher: SourceFetcher
    config_settings: ConfigSettings  # of the command line
    no_deps: bool

    def prepare(self, item: PlannedPackage) -> PlannedPackage:
        if not item.project:
            return item
        spec = item.source.spec
        settings = spec.config_settings or (() if spec.listed else self.config_settings)
        item = self._restored(replace(item, config_settings=settings))
        if self.job.settings.fit:
            item = self._fitted(item)
        return self._checked(item)

    def after_failure(self, item: PlannedPackage, cause: Cause) -> PlannedPackage | None:
        """With what a failed build turned out to lack, in a fresh copy. None if there is nothing more to give."""
        remedy = cause.remedy or Remedy()
        better = self._with_torchs_own_cuda(item) if cause.code == "cuda-torch-mismatch" else None
        better = better or self._with_libraries(item, remedy.libraries)
        if not better and not remedy.files:
            return None
        self.fresh_copy(item)
        with_files = None if better else self._with_files(item, remedy.files)
        return replace(with_files, project=item.project) if with_files else better

    def notes_on(self, item: PlannedPackage) -> NotedBuild:
        assert item.project and item.source.project
        return noted_build(self.job, item.project, item.source.project, item.config_settings)

    def fresh_copy(self, item: PlannedPackage) -> Source:
        """A failed try has left its traces in the last one."""
        source, folder, fitted = item.source, item.folder / "source", item.folder / "fitted"
        if source.spec.editable:
            return source
        branch = branch_of(folder) if source.spec.kind == "git" else None
        remove(folder)
        if fitted.exists():
            shutil.copytree(fitted, folder, symlinks=True)
        else:
            spec = replace(source.spec, revision=source.commit or source.spec.revision)
            again = self.fetcher.obtain(spec, folder)
            assert again
            if branch:
                stay_on(folder, branch)
            self._restored(replace(item, source=again))
        self._with_files(replace(item, files=()), item.files)
        return source

    def _checked(self, item: PlannedPackage) -> PlannedPackage:
        """Supplies what reading it shows to be lacking, and warns of what is likely to fail all the same."""
        job, settings = self.job, item.config_settings
        job.progress.stage(f"checking {item.name}")
        item = self._with_files(item, files_wanted(job, item, settings)) or item
        item = (
            self._with_libraries(item, [each.name for each in libraries_wanted(job, item, settings)]) or item
        )
        assert item.project
        item = replace(item, project=replace(item.project, needs=first_needs(item)))
        if not job.lock.is_repeating:  # then it is known to build, with the lock's patches
            stop_if_blocked(job, item, None, settings, no_deps=self.no_deps)
        return replace(item, project=self.notes_on(item).project)

    def _fitted(self, item: PlannedPackage) -> PlannedPackage:
        from extsmith.pipeline.analysis.revision import fitting  # only --fit pays for importing it

        job, folder = self.job, item.folder / "source"
        if item.source.spec.editable:
            job.progress.note(f"--fit does not apply to -e {item.source.spec}, which is built where it lies")
            return item
        job.progress.stage(f"looking for the newest revision of {item.name} that fits")
        fit = fitting(job, self.fetcher, item, item.config_settings, no_deps=self.no_deps)
        if not fit:
            job.progress.note(f"{item.name} fits {job.torch} as it is")
            return item
        job.progress.note(fit.summary)
        if fit.kind == "commit":
            source, dropped = other_commit(self.fetcher, item.source, fit.revision)
            if dropped:
                job.progress.warn(f"the uncommitted changes to {dropped} are not in this build")
        else:
            source = other_release(self.fetcher, item.source, item.name, fit.revision, folder)
        item = self._restored(_read(replace(item, config_settings=fit.config_settings), source))
        # The revision may be in no other place: a shallow clone was deepened only in this copy.
        shutil.copytree(folder, item.folder / "fitted", symlinks=True)
        return item

    def _restorer(self, item: PlannedPackage) -> Restorer:
        assert item.project
        return Restorer(self.fetcher, item.source, item.project, item.folder / "twins")

    def _restored(self, item: PlannedPackage) -> PlannedPackage:
        self._tell(item.source.restored)
        restored = [] if item.source.spec.editable else self._restorer(item).submodules()
        return self._having(item, restored) or item

    def _with_files(self, item: PlannedPackage, files: Iterable[str]) -> PlannedPackage | None:
        new = [file for file in files if file not in item.files]
        if not new or item.source.spec.editable:
            return None
        restorer = self._restorer(item)
        better = self._having(replace(item, files=(*item.files, *new)), restorer.files(new))
        if not better and restorer.problems:
            self.job.progress.note(f"looked for {new[0]} elsewhere, but {', and '.join(restorer.problems)}")
        return better

    def _having(self, item: PlannedPackage, restored: list[Restored]) -> PlannedPackage | None:
        self._tell(restored)
        if all(each.problem for each in restored):
            return None
        return _read(item, replace(item.source, restored=(*item.source.restored, *restored)))

    def _tell(self, restored: Iterable[Restored]) -> None:
        for each in restored:
            (self.job.progress.warn if each.problem else self.job.progress.note)(str(each))

    def _with_libraries(self, item: PlannedPackage, names: Iterable[str]) -> PlannedPackage | None:
        new = [library for library in downloadable(names) if library not in item.libraries]
        for library in new:
            self.job.progress.note(f"{item.name} needs {library.name}, which is to come from conda-forge")
        return replace(item, libraries=(*item.libraries, *new)) if new else None

    def _with_torchs_own_cuda(self, item: PlannedPackage) -> PlannedPackage | None:
        """torch takes any toolkit of its major version. Some build scripts insist on the minor one too."""
        assert item.project
        needs, exact = item.project.needs, ("cuda", (self.job.torch.cuda or ())[:2])
        if not exact[1] or exact in needs.at_most:
            return None
        needs = replace(needs, at_least=(*needs.at_least, exact), at_most=(*needs.at_most, exact))
        return replace(item, project=replace(item.project, needs=needs))


def _read(item: PlannedPackage, source: Source) -> PlannedPackage:
    assert source.project
    return replace(item, source=source, project=read_project(source.project, source.top))

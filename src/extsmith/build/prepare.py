"""Makes a source ready to build, before any tool is downloaded and any of its code is run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from extsmith.build.job import Job
from extsmith.build.noted import NotedBuild, noted_build
from extsmith.build.plan import Item
from extsmith.mend.submodules import Restorer
from extsmith.model.spec import ConfigSettings
from extsmith.obtain.gitmodules import Restored
from extsmith.obtain.sources import Obtainer, Source
from extsmith.source.project import read_project
from extsmith.store.files import remove


@dataclass(frozen=True)
class Preparer:
    job: Job
    obtainer: Obtainer
    config_settings: ConfigSettings  # of the command line

    def prepare(self, item: Item) -> Item:
        if not item.project:
            return item
        spec = item.source.spec
        settings = spec.config_settings or (() if spec.listed else self.config_settings)
        item = self._restored(replace(item, config_settings=settings))
        return replace(item, project=self.notes_on(item).project)

    def notes_on(self, item: Item) -> NotedBuild:
        assert item.project and item.source.project
        return noted_build(self.job, item.project, item.source.project, item.config_settings)

    def fresh_copy(self, item: Item) -> Source:
        """A failed try has left its traces in the last one."""
        source, folder = item.source, item.folder / "source"
        if source.spec.editable:
            return source
        remove(folder)
        commit = (source.direct_url or {}).get("vcs_info", {}).get("commit_id")
        again = self.obtainer.obtain(replace(source.spec, revision=commit) if commit else source.spec, folder)
        assert again
        self._restored(replace(item, source=again))
        return source

    def _restored(self, item: Item) -> Item:
        assert item.project
        self._tell(item.source.restored)
        if item.source.spec.editable:
            return item
        restorer = Restorer(self.obtainer, item.source, item.project, item.folder / "twins")
        return self._with(item, restorer, [*restorer.submodules(), *restorer.files(item.files)])

    def _with(self, item: Item, restorer: Restorer, restored: list[Restored]) -> Item:
        self._tell(restored)
        remove(restorer.scratch)
        if all(each.problem for each in restored):
            return item
        source = replace(item.source, restored=(*item.source.restored, *restored))
        assert source.project
        return replace(item, source=source, project=read_project(source.project, source.top))

    def _tell(self, restored: Iterable[Restored]) -> None:
        for each in restored:
            (self.job.progress.warn if each.problem else self.job.progress.note)(str(each))

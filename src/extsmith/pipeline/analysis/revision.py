"""Chooses the revision that `--fit` builds."""

from __future__ import annotations

from extsmith.fetch.sources import SourceFetcher
from extsmith.model.fit import Fit
from extsmith.pipeline.analysis.alternatives import Alternatives
from extsmith.pipeline.analysis.for_install import analyse, error_from_problems
from extsmith.pipeline.job import Job
from extsmith.pipeline.packages import SourcePackage


def fitting(job: Job, fetcher: SourceFetcher, package: SourcePackage, *, no_deps: bool) -> Fit | None:
    """None if the source already fits. Raises if no revision does."""
    analysis = analyse(job, package, no_deps=no_deps)
    alternatives = Alternatives(analysis)
    if not alternatives.incompatibilities and not alternatives.unread_variables:
        return None
    search = alternatives.search(fetcher, package.folder / "revisions", is_private=True)
    if search and search.fit:
        return search.fit
    blocking = [problem for problem in analysis.problems if problem.severity == "blocking"]
    if not blocking:
        return None
    if not search:
        job.progress.warn(
            f"--fit needs a git checkout or a name on the index, and {package.source.spec} is neither"
        )
    raise error_from_problems(alternatives.advised(blocking, search))

"""Chooses the revision that `--fit` builds."""

from __future__ import annotations

from extsmith.fetch.sources import SourceFetcher
from extsmith.model.fit import Fit
from extsmith.model.spec import ConfigSettings
from extsmith.pipeline.analysis.alternatives import Alternatives
from extsmith.pipeline.analysis.gate import Variables, blocked, examined
from extsmith.pipeline.job import Job
from extsmith.pipeline.plan import PlannedPackage


def fitting(
    job: Job,
    fetcher: SourceFetcher,
    item: PlannedPackage,
    settings: ConfigSettings,
    variables: Variables = (),
    *,
    no_deps: bool = False,
) -> Fit | None:
    """None where the source fits as it is. Raises where no revision does."""
    analysis = examined(job, item, settings, variables, no_deps=no_deps)
    others = Alternatives(analysis)
    if not others.objections and not others.strays:
        return None
    search = others.search(fetcher, item.folder / "revisions", is_private=True)
    if search and search.fit:
        return search.fit
    blocking = [problem for problem in analysis.problems if problem.severity == "blocking"]
    if not blocking:
        return None
    if not search:
        job.progress.warn(
            f"--fit needs a git checkout or a name on the index, and {item.source.spec} is neither"
        )
    raise blocked(others.advised(blocking, search))

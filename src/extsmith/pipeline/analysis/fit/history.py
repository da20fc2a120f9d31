"""Finds the newest commit that fits. Compatibility can come and go, so commits are read in turn, not bisected."""

from __future__ import annotations

import time
from pathlib import Path

from extsmith.fetch.git import git, says
from extsmith.model.fit import Fit, Revision, RevisionSearch
from extsmith.pipeline.analysis.fit.fitter import Fitter
from extsmith.project.history import GitTree, HistoryCommit, Objects, commits, objects_of

_LARGEST_FILE_FETCHED = "2m"


def _revision(commit: HistoryCommit) -> Revision:
    return Revision("commit", commit.id, commit.date, commit.subject)


def _is_shallow(repository: Path) -> bool:
    return says(repository, "rev-parse", "--is-shallow-repository") == "true"


def _is_partial(repository: Path) -> bool:
    filters = says(repository, "config", "--get-regexp", r"remote\..*\.partialclonefilter") or ""
    return bool(filters) and f"blob:limit={_LARGEST_FILE_FETCHED}" not in filters


def _complete(repository: Path, *, offline: bool) -> str | None:
    """Fetches what a shallow or partial clone lacks. Returns why that failed, if it did."""
    remote = next(iter((says(repository, "remote") or "").split()), None)
    if not remote:
        return "it has no remote to fetch the rest from"
    partial = _is_partial(repository)
    options = ["--unshallow"] * _is_shallow(repository)
    options += ["--refetch", f"--filter=blob:limit={_LARGEST_FILE_FETCHED}"] * partial
    fetched = git(
        repository, "fetch", "--quiet", "--no-recurse-submodules", *options, remote, offline=offline
    )
    if fetched.ok and partial:
        git(
            repository, "config", f"remote.{remote}.partialclonefilter", f"blob:limit={_LARGEST_FILE_FETCHED}"
        )
    return None if fetched.ok else "the rest could not be fetched"


def _culprit(
    repository: Path, objects: Objects, fitter: Fitter, fitting: HistoryCommit, following: HistoryCommit
) -> HistoryCommit:
    """For a merge, the first commit of the merged branch that has the merge's problem."""
    if len(following.parents) < 2:
        return following
    problems = {cause.summary for cause in fitter.read(GitTree(objects, following), in_full=True).causes}
    for commit in commits(repository, "--reverse", "--topo-order", f"{fitting.id}..{following.id}"):
        if any(
            cause.summary in problems for cause in fitter.read(GitTree(objects, commit), in_full=True).causes
        ):
            return commit
    return following


def _search(repository: Path, fitter: Fitter, deadline: float) -> RevisionSearch:
    history = commits(repository, "--first-parent", "HEAD")
    with objects_of(repository) as objects:
        for number, commit in enumerate(history):
            if time.monotonic() > deadline:
                return RevisionSearch(
                    None, number, f"only the newest {number} were read; `install --fit` reads them all"
                )
            result = fitter.read(GitTree(objects, commit))
            if result.causes:
                continue
            culprit = _culprit(repository, objects, fitter, commit, history[number - 1]) if number else None
            fit = Fit(
                found=_revision(commit),
                config_settings=result.config_settings,
                broken_by=_revision(culprit) if culprit else None,
                causes=fitter.read(GitTree(objects, culprit), in_full=True).causes if culprit else (),
            )
            return RevisionSearch(fit, number + 1)
    return RevisionSearch(None, len(history))


def search_history(
    repository: Path, fitter: Fitter, *, may_fetch: bool, offline: bool, seconds: float = float("inf")
) -> RevisionSearch:
    """`may_fetch` is for a private copy only, since fetching writes to the repository."""
    deadline = time.monotonic() + seconds
    by_hand = "`install --fit` fetches the rest into its private copy"
    if _is_partial(repository):
        problem = _complete(repository, offline=offline) if may_fetch else by_hand
        if problem:
            return RevisionSearch(None, 0, f"the clone lacks the files of older commits, and {problem}")
    search = _search(repository, fitter, deadline)
    if search.fit or search.limit or not _is_shallow(repository):
        return search
    problem = (
        _complete(repository, offline=offline)
        if may_fetch
        else f"{by_hand}, as `git fetch --unshallow` does here"
    )
    if problem:
        return RevisionSearch(None, search.read, f"the clone is shallow, and {problem}")
    return _search(repository, fitter, deadline)

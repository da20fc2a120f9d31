"""Replaces a private copy with another commit or release of the same project."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from extsmith.fetch.git import as_url, check_out, commit_of, git, says
from extsmith.fetch.gitmodules import declared_in, pin_of, remote_of
from extsmith.fetch.sources import Source, SourceFetcher, at_commit
from extsmith.fetch.specs import parse_spec
from extsmith.fetch.submodules import SubmoduleFiller
from extsmith.model.spec import Spec
from extsmith.system.files import remove


def other_commit(fetcher: SourceFetcher, source: Source, commit: str) -> tuple[Source, str]:
    """Also returns the names of the files whose uncommitted changes were dropped."""
    top, origin = source.top, source.origin
    edited = says(top, "diff", "--name-only", "--diff-filter=AM", "--ignore-submodules", "HEAD") or ""
    check_out(top, commit, offline=fetcher.pip.offline_by_choice)
    git(top, "clean", "--quiet", "-ffd")  # also the submodules that this commit does not have
    for submodule in declared_in(top):
        pin = pin_of(submodule)
        if pin and not ((submodule.folder / ".git").exists() and commit_of(submodule.folder, "HEAD") == pin):
            remove(submodule.folder)
            submodule.folder.mkdir(parents=True)
    remote = remote_of(top)
    url = source.spec.location
    if origin:
        url = str(origin) if commit_of(origin, commit) or not remote else remote
    restored = SubmoduleFiller(fetcher.mirrors, top, source.is_local, origin).fill_pinned(top, remote or url)
    below = source.project.relative_to(top)
    spec = parse_spec(f"git+{as_url(url)}@{commit}" + (f"#subdirectory={below}" if below.parts else ""))
    changed = replace(source, spec=_with_request_options(spec, source.spec), restored=tuple(restored))
    return at_commit(changed, commit), ", ".join(edited.splitlines()[:5])


def other_release(fetcher: SourceFetcher, source: Source, name: str, version: str, folder: Path) -> Source:
    remove(folder)
    spec = _with_request_options(parse_spec(f"{name}=={version}"), source.spec)
    return replace(fetcher.fetch_source(replace(spec, listed=False), folder), spec=spec)


def _with_request_options(spec: Spec, asked: Spec) -> Spec:
    """Keeps the hashes, so that a release pinned by hash is never replaced without a check."""
    hashes = asked.hashes if asked.kind == "index" else ()
    return replace(
        spec, name=spec.name or asked.name, extras=asked.extras, listed=asked.listed, hashes=hashes
    )

"""Clones a repository, and fills its empty submodules."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from extsmith.commands.setup.repository import Repository, is_in
from extsmith.fetch.git import git, is_on_this_machine
from extsmith.fetch.gitmodules import Restored, Submodule, address_of, declared_in, pin_of, remote_of
from extsmith.fetch.mirrors import Mirrors
from extsmith.fetch.specs import parse_spec
from extsmith.fetch.submodules import SubmoduleFiller
from extsmith.model.addresses import public_address
from extsmith.model.errors import UsageError
from extsmith.model.spec import without_credentials
from extsmith.model.url_paths import register_repository
from extsmith.pipeline.restore.alternate_sources import made_at
from extsmith.report.progress import Progress
from extsmith.system.files import remove

_GIT_ADDRESS = re.compile(r"[a-z][a-z0-9+]*://.+|[\w.-]+@[\w.-]+:.+", re.IGNORECASE)


@dataclass(frozen=True)
class Checkout:
    repository: Repository
    submodules: tuple[Submodule, ...]  # empty in the user's folder, and fetched to a temporary one
    failed: tuple[Restored, ...]  # the submodules that could not be fetched


def repository_name(address: str) -> str:
    return re.split(r"[/:]", address.rstrip("/"))[-1].removesuffix(".git")


def existing_folder(location: str) -> Path:
    folder = Path(os.path.expanduser(location))
    if not folder.is_dir():
        problem = "is not a folder" if os.path.exists(folder) else "does not exist"
        raise UsageError(f"{location} {problem}", "Name a repository's folder, or its git URL")
    return folder.resolve()


def is_address(location: str) -> bool:
    return bool(_GIT_ADDRESS.fullmatch(location)) and not os.path.exists(location)


@contextmanager
def opened(location: str, mirrors: Mirrors, progress: Progress, *, clone_in: Path) -> Iterator[Path]:
    """Yields the repository's folder. A new clone is removed again if the block fails."""
    if not is_address(location):
        yield existing_folder(location)
        return
    spec = parse_spec(location) if location.startswith("git+") else None
    url, revision = (spec.location, spec.revision) if spec else (location, None)
    register_repository(url)
    name = repository_name(url)
    if not name.strip("."):
        raise UsageError(f"{public_address(url)} does not name a repository")
    if os.path.lexists(earlier := Path.cwd() / name):
        if _comparable(remote_of(earlier) or "") != _comparable(url):
            summary = f"{earlier} exists, and is not a clone of {public_address(url)}"
            raise UsageError(summary, "Run the command in another folder")
        progress.note(f"using the existing clone in {earlier}, at the revision that is checked out there")
        yield earlier.resolve()
        return
    progress.stage(f"cloning {public_address(url)}")
    folder = clone_in.resolve() / name
    try:
        mirrors.clone(url, revision, folder)
        yield folder
    except BaseException:
        remove(folder)
        raise


def _comparable(url: str) -> str:
    return without_credentials(url).rstrip("/").removesuffix(".git")


def _empty_submodules(folder: Path) -> Iterator[Submodule]:
    """A folder with only hidden files is left alone, since those may be the user's repository."""
    for submodule in declared_in(folder):
        if submodule.folder.is_dir() and any(submodule.folder.iterdir()):
            yield from _empty_submodules(submodule.folder)
        elif submodule.folder.is_dir() or not (folder / ".git").exists() or pin_of(submodule):
            yield submodule


def with_submodules(
    root: Path, mirrors: Mirrors, scratch: Path, progress: Progress, *, location: str
) -> Checkout:
    """Fetches the empty submodules into `scratch`, so that they can be read before anything is changed."""
    filler = SubmoduleFiller(
        mirrors, scratch, is_local=not is_address(location) or is_on_this_machine(location)
    )
    repository, filled, failed = Repository(root), [], []
    for submodule in _empty_submodules(root):
        path, parent = submodule.folder.relative_to(root).as_posix(), submodule.declared_in
        if is_in("examples", path):
            continue
        progress.stage(f"fetching the submodule {path}")
        url, until = remote_of(parent) or str(parent), made_at(parent / ".gitmodules")
        restored = filler.fill(submodule, url, pin_of(submodule), into=scratch / path, until=until)
        failed += [part for part in restored if part.problem]
        if not restored[0].problem:
            repository.fetched[path] = scratch / path
            filled.append(submodule)
    return Checkout(repository, tuple(filled), tuple(failed))


@contextmanager
def submodules_in_place(checkout: Checkout) -> Iterator[None]:
    """Moves the fetched submodules into the repository. They are emptied again if the block fails."""
    repository = checkout.repository
    existed = {submodule.folder: submodule.folder.is_dir() for submodule in checkout.submodules}
    moved = []
    try:
        for path, copy in repository.fetched.items():
            folder = repository.root / path
            if existed[folder]:
                folder.rmdir()  # which fails if something has been put there since
            moved.append(folder)
            folder.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(copy, folder)
        repository.fetched.clear()
        yield
    except BaseException:
        for folder in moved:
            remove(folder)
            if existed[folder]:
                folder.mkdir()
        raise
    for submodule in filter(
        pin_of, checkout.submodules
    ):  # or `git submodule status` calls it not initialised
        url = address_of(submodule, remote_of(submodule.declared_in) or str(submodule.declared_in))
        git(submodule.declared_in, "config", "--", f"submodule.{submodule.name}.url", url)

"""Makes the private copy in which a user's folder is built.

The copy of /a/b is ROOT/a/b. ROOT and ROOT/a are real folders, in which everything else is copied or linked, so a
relative path leads to the same content as in the user's folder. A build can write through a link, so links are used
only for what would take too long to copy and no build script names. placeholders.py guards those to files.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from extsmith.fetch.folders import BIG_FILE_BYTES, copy_file, in_copy, is_data, is_environment
from extsmith.fetch.repositories import (
    copy_repository,
    git_folders,
    hide_differences,
    is_untrusted,
    tracked_files,
)
from extsmith.knowledge.files import table

# In the project's build/. setuptools recreates them, and would reuse stale objects from them.
_SETUPTOOLS_LEFTOVERS = ("temp.*-*", "lib.*-*", "bdist.*-*")
_LINKER_OUTPUT = re.compile(r".*\.(a|o|so(\.\d+)*)")  # builds rewrite these, however big
_SCRIPT = re.compile(r".*\.(py|toml|cfg|sh|cmake|mk)|CMakeLists\.txt|(GNU)?[Mm]akefile")
_BUILD_SCRIPT = re.compile(
    r"setup\.py|CMakeLists\.txt|meson\.build|(GNU)?[Mm]akefile|.*\.(cmake|mk)|(build|make|compile).*\.(sh|py)"
)
_PATH_PART = re.compile(rb"""(?<=["'/])[\w+-][\w.+-]*""")
_MAX_SCRIPT_BYTES = 1 << 20
_MAX_ENTRIES_TO_LINK = 1000  # one by one, in a folder that is too big to copy
_SIZE_CLASSES = (10, 100, 1000)  # entries


@dataclass
class _Budget:
    entries: int
    size: int

    def take(self, entries: int, size: int) -> bool:
        fits = entries <= self.entries and size <= self.size
        if fits:
            self.entries, self.size = self.entries - entries, self.size - size
        return fits


def copy_with_surroundings(top: Path, project: Path, root: Path, cache: Path) -> Path:
    """Returns the copy of `top`."""
    leftovers = {path for pattern in _SETUPTOOLS_LEFTOVERS for path in project.glob(f"build/{pattern}/")}
    copier = _Copier(top, root, own_folders={cache, root}, excluded={cache, root, *leftovers})
    copier.copy_tree(top, keep=project)
    copier.copy_surroundings(top, set(map(os.fsdecode, _PATH_PART.findall(_scripts_in(project, _SCRIPT)))))
    copier.copy_repositories(top)
    copier.link_remaining()
    return in_copy(root, top)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError:
        return []


def _is_system_folder(path: Path) -> bool:
    return len(path.parts) == 2 and path.name in table("copying")["system_folders"]


def _is_recreated(folder: Path) -> bool:
    """True however many files it holds: os.walk, rglob and find would skip a link to the whole folder."""
    return (
        not is_environment(folder) and not _is_system_folder(folder) and os.access(folder, os.R_OK | os.X_OK)
    )


def _scripts_in(folder: Path, names: re.Pattern[str]) -> bytes:
    texts = []
    for entry in _entries(folder):
        if names.fullmatch(entry.name) and os.path.isfile(entry):
            with suppress(OSError), open(entry, "rb") as stream:
                texts.append(stream.read(_MAX_SCRIPT_BYTES))
    return b"\n".join(texts)


def _words_in_build_scripts(folder: Path) -> set[str]:
    return set(re.findall(r"[\w.+-]+", os.fsdecode(_scripts_in(folder, _BUILD_SCRIPT))))


class _Copier:
    def __init__(self, top: Path, root: Path, own_folders: set[Path], excluded: set[Path]) -> None:
        self.top, self.root, self.own_folders, self.excluded = top, root, own_folders, excluded
        self.bulk = _Budget(5000, 256 << 20)  # for data and big files, which are linked beyond it
        self.opened: set[Path] = set()  # real folders whose entries are linked unless they are copied
        self._words = cache(_words_in_build_scripts)
        self.checkouts: list[Path] = []
        self.user_links: list[Path] = []
        self.different: list[Path] = []  # linked or excluded, which git would report as changed

    def copy_tree(self, folder: Path, keep: Path | None = None) -> None:
        """`keep` and the folders above it are always copied, never linked."""
        in_copy(self.root, folder).mkdir(parents=True, exist_ok=True)
        for entry in _entries(folder):
            path = folder / entry.name
            if keep and keep.is_relative_to(path) and not entry.is_symlink():
                self.copy_tree(path, keep)
            else:
                with suppress(FileNotFoundError):  # another program has just removed it
                    self._copy(path)

    def _copy(self, path: Path) -> None:
        if path in self.excluded:
            self.different.append(path)
        elif path.name == ".git":
            self.checkouts.append(path.parent)
        elif path.is_symlink():
            self.user_links.append(path)
        elif path.is_dir() and _is_recreated(path):
            self.copy_tree(path)
        elif path.is_file() and self._has_room_for(path):
            copy_file(path, in_copy(self.root, path))
        elif path.is_dir() or path.is_file():
            self._link(path)

    def _link(self, path: Path) -> None:
        in_copy(self.root, path).symlink_to(path)
        self.different.append(path)

    def _has_room_for(self, file: Path) -> bool:
        size = file.stat().st_size
        is_bulk = is_data(file.name) or (size >= BIG_FILE_BYTES and not _LINKER_OUTPUT.fullmatch(file.name))
        return os.access(file, os.R_OK) and (
            not is_bulk
            or self.bulk.take(1, size)
            or self._may_be_packaged(file)
            or self._may_be_written(file)
        )

    def _may_be_written(self, file: Path) -> bool:
        """Whether a build script in its folder, or in one above it, names it."""
        folders = (self.top, *(folder for folder in file.parents if folder.is_relative_to(self.top)))
        return os.access(file, os.W_OK) and any(file.name in self._words(folder) for folder in folders)

    def _may_be_packaged(self, file: Path) -> bool:
        """Such a file is never linked, since setuptools_scm leaves out links that lead out of the checkout."""
        return file.is_relative_to(self.top) and (
            file in self._tracked or os.path.exists(file.with_name("__init__.py"))
        )

    @cached_property
    def _tracked(self) -> set[Path]:
        return tracked_files(self.top)

    def copy_surroundings(self, top: Path, names: set[str]) -> None:
        """Copies what lies above and beside `top`, starting with what the scripts name. The rest is linked later."""
        self.opened.update(top.parents)
        names = names.union(*(Path(os.readlink(link)).parts for link in self.user_links))
        budget, self.bulk = _Budget(40_000, 512 << 20), _Budget(200, 128 << 20)
        for folder in top.parents:
            self._copy_named(folder, names, budget)
        checkout = next((folder for folder in (top, *top.parents) if os.path.lexists(folder / ".git")), top)
        near = [folder for folder in top.parents if folder.is_relative_to(checkout.parent)]
        near += sorted(self.opened.difference(top.parents))
        # Hidden entries beside a checkout, as in a home folder, are private and no part of a build.
        waiting = [
            path
            for folder in near
            for path in self._candidates(folder)
            if folder != checkout.parent or not path.name.startswith(".")
        ]
        budget, self.bulk = _Budget(4000, 32 << 20), _Budget(100, 4 << 20)
        for limit in _SIZE_CLASSES:
            waiting = [path for path in waiting if not self._copy_if_small(path, limit, budget)]

    def _candidates(self, folder: Path) -> list[Path]:
        present = {*os.listdir(in_copy(self.root, folder)), ".git"}
        others = (
            folder / entry.name
            for entry in _entries(folder)
            if not (entry.name in present or entry.is_symlink())
        )
        return [path for path in others if not _is_system_folder(path)]

    def _copy_named(self, folder: Path, names: set[str], budget: _Budget) -> None:
        for path in self._candidates(folder):
            if path.name not in names or self._copy_if_small(path, budget.entries // 2, budget):
                continue
            if budget.entries > 0 and 0 < len(_entries(path)) <= _MAX_ENTRIES_TO_LINK:
                in_copy(self.root, path).mkdir()
                self.opened.add(path)
                self._copy_named(path, names, budget)

    def _copy_if_small(self, path: Path, limit: int, budget: _Budget) -> bool:
        """Returns whether the path is done. Scanning counts against the budget too, which bounds the time."""
        if budget.entries <= 0:
            return False
        if path in self.own_folders or is_environment(path):
            return True
        entries, size, waiting = 0, 0, [path]
        while waiting and entries + len(waiting) <= limit:
            entries, current = entries + 1, waiting.pop()
            with suppress(OSError):
                if current.is_symlink() or current in self.own_folders:
                    continue
                if current.name == ".git":
                    entries += 50
                elif current.is_file():
                    size += 0 if is_data(current.name) else min(current.stat().st_size, BIG_FILE_BYTES)
                elif not is_environment(current):
                    with os.scandir(current) as inside:
                        waiting += (Path(entry) for entry, _ in zip(inside, range(limit), strict=False))
        budget.entries -= entries
        if waiting or size > budget.size:
            return False
        budget.size -= size
        with suppress(FileNotFoundError, PermissionError):
            self._copy(path)
        return True

    def copy_repositories(self, top: Path) -> None:
        self.checkouts += [folder for folder in self.opened if os.path.lexists(folder / ".git")]
        outer = [checkout for checkout in self.checkouts if not checkout.is_relative_to(top)]
        for checkout in filter(is_untrusted, outer):
            in_copy(self.root, checkout / ".git").mkdir()
            self.checkouts.remove(checkout)
        repositories = {folder for checkout in self.checkouts for folder in git_folders(checkout)}
        for checkout in self.checkouts:
            if (checkout / ".git").is_symlink():
                self.user_links.append(checkout / ".git")
            else:
                repositories.add(checkout / ".git")
        for repository in sorted(repositories):
            if repository.name == ".git" or repositories.isdisjoint(repository.parents):
                self._create_parents(repository)
                copy_repository(repository, self.root)

    def link_remaining(self) -> None:
        """Runs last, so that nothing is written through a link."""
        for folder in sorted(self.opened):
            present = set(os.listdir(in_copy(self.root, folder)))
            for entry in (entry for entry in _entries(folder) if entry.name not in present):
                if entry.is_symlink():
                    self.user_links.append(folder / entry.name)
                else:
                    self._link(folder / entry.name)
        for link in dict.fromkeys(self.user_links):
            with suppress(FileNotFoundError, FileExistsError):  # it is gone, or was part of a repository
                self._copy_link(link)
        hide_differences(self.checkouts, self.different, self.root)

    def _create_parents(self, path: Path) -> None:
        for folder in reversed(path.parents):
            copied = in_copy(self.root, folder)
            if copied.is_symlink():
                copied.unlink()
            if not copied.exists():
                copied.mkdir()
                self.opened.add(folder)

    def _copy_link(self, link: Path) -> None:
        """An absolute link to something that was copied, or to a linked file, must lead to the copy."""
        target = os.readlink(link)
        if os.path.isabs(target):
            real = Path(os.path.realpath(link))
            folder = real.parent if os.path.isfile(real) else real
            if Path(os.path.realpath(in_copy(self.root, folder))).is_relative_to(self.root):
                target = os.path.relpath(real, link.parent)
                self.different.append(link)
        copied, status = in_copy(self.root, link), link.lstat()
        copied.symlink_to(target)
        os.utime(copied, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)

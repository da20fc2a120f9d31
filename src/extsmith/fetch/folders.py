"""Finds the source tree that a project's folder belongs to, and computes a tree's digest."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from extsmith.fetch.git import says
from extsmith.knowledge.files import table
from extsmith.system.files import file_digest

BIG_FILE_BYTES = 64 << 20
_MAX_FILES_SCANNED = 20_000
_REACHES_UPWARD = re.compile(
    r"""\.\./|["']\.\.["']|pardir|\.parent\.parent|\.parents\[[1-9]|dirname\(\s*[\w.]*dirname|dirname\([A-Z_]+\)"""
)
_UPWARD_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*"((?:\.\./)+)')
_CXX_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hpp", ".cuh")
_TOP_MARKERS = (".git", ".gitmodules", "LICENSE*", "CMakeLists.txt")


def top_of(project: Path) -> Path:
    """The tree that is read, mended and locked: a parent, if the scripts or an #include seem to reach into it.

    The build itself sees everything, whatever this finds. Lock files depend on the answer staying the same.
    """
    if (project / ".git").exists():
        return project
    top = project
    for parent in list(project.parents)[:4]:
        if parent == Path(os.path.expanduser("~")) or len(parent.parts) <= 2:
            break
        if any(any(parent.glob(marker)) for marker in _TOP_MARKERS):
            top = parent
        if (parent / ".git").exists():
            break
    return top if top != project and _reaches_upward(project) else project


def _reaches_upward(project: Path) -> bool:
    scripts = [project / name for name in ("setup.py", "CMakeLists.txt", "Makefile", "pyproject.toml")]
    if any(
        _REACHES_UPWARD.search(script.read_text(errors="replace")) for script in scripts if script.is_file()
    ):
        return True
    files = (Path(folder, name) for folder, _, names in os.walk(project) for name in names)
    for file in itertools.islice(files, _MAX_FILES_SCANNED):
        if file.suffix in _CXX_SUFFIXES and file.is_file() and os.access(file, os.R_OK):
            with file.open("rb") as stream:
                steps = _UPWARD_INCLUDE.findall(stream.read(1 << 16))
            if any(prefix.count(b"..") >= len(file.relative_to(project).parts) for prefix in steps):
                return True
    return False


def checkout_of(project: Path) -> Path | None:
    """The top of the git checkout that tracks the project."""
    tracked = says(project, "ls-files", "--", "setup.py", "pyproject.toml")
    top = says(project, "rev-parse", "--show-toplevel") if tracked else None
    return Path(top) if top and project.is_relative_to(top) else None


def in_copy(root: Path, path: Path) -> Path:
    return root.joinpath(*path.parts[1:])


def copy_file(file: Path, copied: Path) -> None:
    status = file.stat()
    shutil.copyfile(file, copied)
    copy_status(status, copied)


def copy_status(status: os.stat_result, copied: Path) -> None:
    """Keeps the modification time, which make and git rely on, and makes the copy writable."""
    copied.chmod(status.st_mode & 0o777 | 0o600)
    os.utime(copied, ns=(status.st_atime_ns, status.st_mtime_ns))


def is_environment(folder: str | Path) -> bool:
    return any(os.path.exists(os.path.join(folder, marker)) for marker in ("pyvenv.cfg", "conda-meta"))


def is_cmake_output(folder: str | Path) -> bool:
    """A build folder with no source of its own."""
    has_cache = os.path.exists(os.path.join(folder, "CMakeCache.txt"))
    return has_cache and not os.path.exists(os.path.join(folder, "CMakeLists.txt"))


def is_data(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in table("copying")["data_suffixes"]


def walk_tree(top: Path, skip: Callable[[str], bool] = lambda _: False) -> Iterator[Path]:
    """In a fixed order, without .git, tools' caches and the folders for which `skip` is true."""
    skipped = (".git", *table("copying")["tool_caches"])
    for folder, children, names in os.walk(top):
        children[:] = sorted(
            name for name in children if name not in skipped and not skip(f"{folder}/{name}")
        )
        yield from (Path(folder, name) for name in (*children, *sorted(names)) if name != ".git")


def _link_target_state(link: Path, *, is_users: bool) -> object:
    """Large and data files are identified by size and times. Only the user's own files have a stable ctime."""

    def state(file: Path) -> object:
        status = file.stat()
        if status.st_size < BIG_FILE_BYTES and not is_data(file.name) and os.access(file, os.R_OK):
            return file_digest(file)
        return status.st_size, status.st_mtime_ns, is_users and status.st_ctime_ns

    is_folder = os.path.isdir(link)
    if is_folder and is_environment(link):
        return None
    files = itertools.islice(walk_tree(link), _MAX_FILES_SCANNED) if is_folder else [link]
    return [(file.name, state(file)) for file in files if os.path.isfile(file)]


def tree_digest(top: Path, *, behind_links: bool = True) -> str:
    digest, real_top = hashlib.sha256(), os.path.realpath(top)
    for path in walk_tree(top):
        if path.is_symlink():
            target = os.readlink(path)
            ignores_target = not behind_links or Path(os.path.realpath(path)).is_relative_to(real_top)
            content: object = (
                target,
                ignores_target or _link_target_state(path, is_users=os.path.isabs(target)),
            )
        else:
            content = None if path.is_dir() else (file_digest(path), os.access(path, os.X_OK))
        digest.update(ascii((str(path.relative_to(top)), content)).encode())
    return digest.hexdigest()

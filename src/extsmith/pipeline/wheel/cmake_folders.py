"""Makes the CMake build folders of the user's earlier builds usable in the private copy."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from extsmith.compile.path_map import CopyPaths
from extsmith.fetch.folders import in_copy
from extsmith.fetch.sources import Source
from extsmith.pipeline.wheel.in_copy import paths_of
from extsmith.system.files import remove

_CMAKE_FOLDER = re.compile(rb"(?m)^CMAKE_(?:HOME_DIRECTORY|CACHEFILE_DIR):INTERNAL=(/.*)")
_WRITTEN_BY_CMAKE = re.compile(r"CMakeCache\.txt|Makefile|.*\.(ninja|cmake)")
_SPACES = (b" ", b"\\ ", b"$ ")  # as CMake, make and ninja write one


def move_cmake_folders(source: Source) -> None:
    """Rewrites the paths in copied CMake build folders, or cmake would refuse them and make would write to the originals."""
    if paths := paths_of(source):
        for build in _cmake_folders(paths):
            stated = map(os.fsdecode, _CMAKE_FOLDER.findall((build / "CMakeCache.txt").read_bytes()))
            _move(
                build,
                {*_copied_trees(paths), *(folder for folder in stated if not paths.holds(folder))},
                paths,
            )


def reused_cmake_folders(source: Source, log: Path) -> list[Path]:
    """The copied CMake build folders that the build has configured again, or that CMake has refused."""
    if not (paths := paths_of(source)):
        return []
    is_refused = log.exists() and b"CMakeCache.txt" in log.read_bytes()

    def is_reused(build: Path) -> bool:
        users = Path("/", build.relative_to(paths.root))
        # Every run of cmake writes this file.
        stamps = [folder / "CMakeFiles/cmake.check_cache" for folder in (build, users)]
        dates = {stamp.exists() and stamp.stat().st_mtime_ns for stamp in stamps}
        is_left_out = "/build/temp." in str(users)
        return (users / "CMakeCache.txt").exists() and not is_left_out and (is_refused or len(dates) > 1)

    return list(filter(is_reused, _cmake_folders(paths)))


def reset_cmake_folders(folders: Iterable[Path]) -> None:
    """As `cmake --fresh` does."""
    for folder in folders:
        remove(folder / "CMakeCache.txt")
        remove(folder / "CMakeFiles")


def _cmake_folders(paths: CopyPaths) -> Iterator[Path]:
    for folder, children, names in os.walk(paths.root):
        children[:] = [name for name in children if name != ".git"]
        if "CMakeCache.txt" in names and paths.holds(Path(folder, "CMakeCache.txt")):
            yield Path(folder)


def _copied_trees(paths: CopyPaths) -> Iterator[str]:
    project = Path(paths.project)
    for folder in project.parents:
        with os.scandir(in_copy(Path(paths.root), folder)) as entries:
            real = [folder / entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        yield from (str(child) for child in real if child not in project.parents)


def _move(build: Path, folders: set[str], paths: CopyPaths) -> None:
    places = {
        os.fsencode(folder).replace(b" ", space): os.fsencode(copied).replace(b" ", space)
        for folder in folders
        if paths.holds(copied := paths.root + os.path.realpath(folder)) and os.path.isdir(copied)
        for space in reversed(_SPACES)
    }
    either = b"|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    pattern = re.compile(rb"((?<![\w./+-])(?:-\w+)?)(%s)(?![\w.+-])((?:/[\w.+-]+)?)" % either)

    def moved(found: re.Match[bytes]) -> bytes:
        is_linked = not paths.holds(os.fsdecode(places[found[2]] + found[3]))  # as an environment is
        return found[0] if is_linked and b" " not in found[2] else found[1] + places[found[2]] + found[3]

    for file in build.rglob("*") if places else ():
        is_cmakes = _WRITTEN_BY_CMAKE.fullmatch(file.name) or "CMakeFiles" in file.relative_to(build).parts
        if is_cmakes and file.suffix != ".o" and file.is_file() and paths.holds(file):
            text, status = file.read_bytes(), file.stat()
            if b"\0" not in text and (changed := pattern.sub(moved, text)) != text:
                file.write_bytes(changed)
                os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

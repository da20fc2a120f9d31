"""Unpacks source archives, refusing any that would write outside its folder."""

from __future__ import annotations

import lzma
import os
import re
import shutil
import stat
import tarfile
import time
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path, PurePath, PurePosixPath

from extsmith.model.errors import UsageError
from extsmith.system.files import file_digest

MAX_UNPACKED_BYTES = 20 << 30
_BUILD_FILE = re.compile(r"(\./)?([^/]+/){0,2}(setup\.(py|cfg)|pyproject\.toml|CMakeLists\.txt|PKG-INFO)")
_MAX_SCRIPT_BYTES = 1 << 20
_LONGEST_PATH = 4000
_MAX_LINKS_IN_A_PATH = 40  # as in Linux
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError)
_CLASHES = (FileExistsError, IsADirectoryError, NotADirectoryError)  # of one member with another


def check_hashes(archive: Path, hashes: tuple[str, ...]) -> None:
    """As with pip's --hash, one match is enough."""
    stated = [entry.partition(":") for entry in hashes]
    try:
        digests = {name: file_digest(archive, name) for name, _, _ in stated}
    except ValueError as error:
        raise UsageError(f"the hash given for {archive.name} cannot be checked: {error}") from None
    if stated and not any(digests[name] == value.lower() for name, _, value in stated):
        actual = ", ".join(f"{name}:{value}" for name, value in digests.items())
        raise UsageError(f"{archive.name} has none of the hashes given for it. Its own is {actual}")


def _refused(archive: Path, why: str) -> UsageError:
    return UsageError(f"{archive.name} is refused: {why}")


def _check_members(archive: Path, members: list[tuple[str, int]], links: dict[str, str]) -> None:
    linked = set(map(PurePosixPath, links))
    for name, _ in members:
        path = PurePosixPath(name)
        if PurePath(name).anchor or ".." in PurePath(name).parts:  # as this system reads it
            raise _refused(archive, f"{name!r} would land outside its folder")
        if linked and not linked.isdisjoint(path.parents):
            raise _refused(archive, f"{name!r} would be written through a link")
    if sum(size for _, size in members) > MAX_UNPACKED_BYTES:
        raise _refused(archive, f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GB")


def _make_links(archive: Path, folder: Path, links: dict[str, str]) -> None:
    """Last, so that nothing is written through one, and judged together, since one may lead through another."""
    for name, target in links.items():
        if os.path.lexists(folder / name) or not target or "\0" in target:
            raise _refused(archive, f"the link {name!r} has no target, or the name of another member")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if os.name != "nt":  # there, a link takes a privilege, and only `check` reads the tree
            (folder / name).symlink_to(target)
    for name, target in links.items():
        if not _stays_inside(folder, PurePosixPath(name)):
            for each in links:
                (folder / each).unlink()
            raise _refused(archive, f"the link {name!r} leads outside its folder, to {target!r}")


def _stays_inside(folder: Path, link: PurePosixPath) -> bool:
    """Step by step: realpath stops following links, with no error, once a path grows too long."""
    reached: list[str] = []
    ahead, followed = list(link.parts), 0
    while ahead and followed <= _MAX_LINKS_IN_A_PATH:
        step = ahead.pop(0)
        path = folder.joinpath(*reached, step)
        if step.startswith("/") or (step == ".." and not reached) or len(os.fsencode(path)) > _LONGEST_PATH:
            return False
        if step == "..":
            reached.pop()
        elif os.path.islink(path):
            ahead[:0], followed = PurePosixPath(os.readlink(path)).parts, followed + 1
        else:
            reached.append(step)
    return True  # a loop leads nowhere


def _unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        members = zipped.infolist()
        links = {
            each.filename: os.fsdecode(zipped.read(each))
            for each in members
            if stat.S_ISLNK(each.external_attr >> 16) and each.file_size < _LONGEST_PATH
        }
        _check_members(archive, [(each.filename, each.file_size) for each in members], links)
        for member in (each for each in members if each.filename not in links):
            path = Path(zipped.extract(member, folder))
            if member.external_attr >> 16 & 0o111:
                path.chmod(0o755)
            if path.name == ".gitmodules":  # its date says which revisions go with this source
                made = time.mktime((*member.date_time, 0, 0, -1))
                os.utime(path, (made, made))
        _make_links(archive, folder, links)


def _untar(archive: Path, folder: Path) -> None:
    """Member by member, since the Pythons of some distributions lack tarfile's own filters."""
    with tarfile.open(archive) as tar:
        links = {each.name: each.linkname for each in tar if each.issym()}
        _check_members(archive, [(each.name, each.size) for each in tar], links)
        written: set[PurePosixPath] = set()
        for member in (each for each in tar if not each.issym()):
            path = folder / member.name
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.isfile():
                _write(tar, member, path)
                written.add(PurePosixPath(member.name))
            elif member.islnk() and PurePosixPath(member.linkname) in written:
                if not path.exists():
                    os.link(folder / member.linkname, path)
            elif not member.isdir():
                raise _refused(
                    archive, f"{member.name!r} is a device, a pipe or a hard link to no file of its own"
                )
        _make_links(archive, folder, links)


def _write(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    content = tar.extractfile(member)
    assert content
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)
    path.chmod(0o755 if member.mode & 0o111 else 0o644)
    with suppress(OverflowError):
        os.utime(path, (member.mtime, member.mtime))


def may_need_torch(archive: Path) -> bool:
    """False if no build file so much as names it. Unpacking NumPy to learn that takes ten times as long."""
    try:
        with tarfile.open(archive) as tar:
            files = (
                tar.extractfile(each) for each in tar if each.isfile() and _BUILD_FILE.fullmatch(each.name)
            )
            return any(b"torch" in file.read(_MAX_SCRIPT_BYTES).lower() for file in files if file)
    except _DAMAGE:
        return True  # a zip file, or damage that unpacking will report


def unpack(archive: Path, folder: Path) -> Path:
    """Returns the top of the tree: the archive's single folder, if it has one."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        (_unzip if zipfile.is_zipfile(archive) else _untar)(archive, folder)
    except _DAMAGE + _CLASHES as error:
        why = str(error).partition("\n")[0].rstrip(":")
        raise UsageError(f"{archive.name} is damaged or is not an archive: {why}") from None
    inside = [path for path in folder.iterdir() if path.name != "__MACOSX"]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder

"""Turns the compiler's list of headers into a record of inputs, with the files whose absence mattered.

The compiler does not report where it looked for a header and found none, so the #include lines of the files that it
read are followed again. Recorded paths start with the number of a root: a folder of the search path, or the folder
of a file that the command names. So `<torch/all.h>` is recorded in the same way on a machine that has torch in
another place.
"""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress

from extsmith.compile.search_path import SearchPath
from extsmith.guest.inputs import FILE, FOLDER, Inputs, digest_in, digest_of_bytes, state_of_read

_INCLUDE = re.compile(rb'#[ \t]*(?:include(_next)?|import)[ \t]*([<"])([^<>"\n\0]+)[>"]')
# Libraries wrap __has_include in a macro such as FMT_HAS_INCLUDE.
_HAS_INCLUDE = re.compile(rb'(?i)has_include\w*\s*\(\s*([<"])([^<>"\n\0]+)[>"]')
_HAS_INCLUDE_WRAPPER = re.compile(
    rb"(?i)#[ \t]*define[ \t]+\w*has_include\w*\((\w+)\)(?:[ \t(]*__has_include\w*\(\1\))?"
)
_HAS_INCLUDE_OF_MACRO = re.compile(rb"(?im)^[ \t]*#.*has_include\w*[ \t]*\([ \t]*\w")
_READS_UNLISTED = re.compile(rb'\.incbin\b|\.include[ \t]+\\?"|#[ \t]*embed\b')
READS_CLOCK = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")
USES_FILE_PATH = re.compile(rb"__(?:BASE_FILE__|FILE__|builtin_FILE)|source_location")
_LEADING_DOTS = re.compile(r"^(\./+)+")
_FileId = tuple[int, int]


class SearchRoots:
    """Numbers the folders that recorded paths are relative to."""

    def __init__(self, search: SearchPath, named: list[str]) -> None:
        """`named` is the source, then the files that the command includes before it."""
        self.named = named
        self.quoted = [str(number) for number in range(len(search.folders))]
        self.angled = self.quoted[search.quote_only :]
        folders = [*search.folders, ".", *map(os.path.dirname, named)]
        self.working = str(len(search.folders))
        self._given = folders
        self._folders = [os.path.join(os.getcwd(), folder).removesuffix("/") for folder in folders]

    def named_paths(self) -> list[str]:
        first = int(self.working) + 1
        return [f"{first + number}/{os.path.basename(name)}" for number, name in enumerate(self.named)]

    def on_disk(self, path: str) -> str:
        number, slash, rest = path.partition("/")
        return self._folders[int(number)] + slash + rest if number else path

    def as_listed(self, path: str) -> str:
        """As a compiler names the file in a depfile: with the folder as the command gives it, less a leading ./"""
        number, _, rest = path.partition("/")
        return _LEADING_DOTS.sub("", os.path.join(self._given[int(number)], rest)) if number else path


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None


def _file_id(status: os.stat_result | None) -> _FileId | None:
    return (status.st_dev, status.st_ino) if status and stat.S_ISREG(status.st_mode) else None


class HeaderScan:
    def __init__(self, roots: SearchRoots, read: list[str], libraries: tuple[str, ...]) -> None:
        """`libraries` are the folders of torch, Python, the toolkit and the compiler, each with its slash."""
        self.inputs = Inputs()
        self.uses_file_path = False  # whether the user's code can hold the path of one of its files
        self._roots, self._libraries = roots, libraries
        statuses = {path: status for path in read if (status := _status(path))}
        self._listed = {path: _file_id(status) for path, status in statuses.items()}
        self._recorded_paths: dict[_FileId | None, list[str]] = {}
        self._read = {_file_id(status): path for path, status in statuses.items()}
        if lost := next((path for path in read if path not in statuses), None):
            self.inputs.unsure = f"{lost} was read, and is gone"
        self._sizes_and_times = {(status.st_size, int(status.st_mtime)) for status in statuses.values()}
        self._reached: set[_FileId | None] = set()
        self._scanned: set[tuple[_FileId | None, str]] = set()
        self._searched: set[tuple[str | None, bytes, bool, bool]] = set()
        self._listings: dict[str, set[str] | None] = {}
        self._real_folders: dict[str, str] = {}
        self._user_folders: dict[str, None] = {}
        self._to_scan: list[str] = []

    def run(self, forced: list[str]) -> None:
        """`forced` are the names given to -include that the compiler had to search for."""
        self._to_scan = self._roots.named_paths()[::-1]
        for path in self._to_scan:
            self._add_precompiled([path.rpartition("/")[0]], path.rpartition("/")[2])
        for name in forced:
            self._search([self._roots.working, *self._roots.quoted], name)
            self._add_precompiled([self._roots.working, *self._roots.quoted], name)
        while self._to_scan or self._add_unreached():
            self._scan(self._to_scan.pop())

    def listing(self) -> list[tuple[str, str]]:
        """The recorded path of each file in the compiler's list, with its name there if `as_listed` gives another."""
        listing = []
        for name, file in self._listed.items():
            if not (paths := self._recorded_paths.get(file)):
                raise ValueError(f"{name} was read, and is not on the search path")
            exact = [path for path in paths if self._roots.as_listed(path) == _LEADING_DOTS.sub("", name)]
            listing += [(path, "") for path in exact] or [(paths[0], name)]
        return listing

    def _scan(self, path: str) -> None:
        folder, on_disk = path.rpartition("/")[0], self._roots.on_disk(path)
        with open(on_disk, "rb") as file:
            text, status = file.read(), os.fstat(file.fileno())
        self.inputs.set(path, state_of_read(digest_of_bytes(text), status))
        self.inputs.changed_at = max(self.inputs.changed_at, status.st_ctime_ns)
        self._reached.add(_file_id(status))
        self._recorded_paths.setdefault(_file_id(status), []).append(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(os.path.dirname(on_disk))
        if (_file_id(status), self._real_folders[folder]) in self._scanned:
            return
        self._scanned.add((_file_id(status), self._real_folders[folder]))
        is_source = len(self._scanned) == 1
        if is_source or not on_disk.startswith(self._libraries):
            self._scan_user_code(folder, on_disk, text)
        for next_suffix, quote, name in _INCLUDE.findall(text):
            self._follow(folder if quote == b'"' else None, name, is_next=bool(next_suffix))
            if is_source:
                self._add_precompiled([folder, *self._roots.quoted], os.fsdecode(name))
        if b"has_include" in text or b"HAS_INCLUDE" in text:
            text = re.sub(rb"\\\r?\n", b"", text)
            for quote, name in _HAS_INCLUDE.findall(text):
                self._follow(folder if quote == b'"' else None, name, is_probe=True)
            if _HAS_INCLUDE_OF_MACRO.search(_HAS_INCLUDE_WRAPPER.sub(b"", text)):
                self.inputs.unsure = f"{on_disk} uses __has_include on a name that comes from a macro"

    def _scan_user_code(self, folder: str, on_disk: str, text: bytes) -> None:
        self._user_folders[folder] = None
        self.inputs.changed_at = max(self.inputs.changed_at, os.lstat(on_disk).st_ctime_ns)
        self.inputs.reads_clock |= bool(READS_CLOCK.search(text))
        self.uses_file_path |= "/site-packages/" not in on_disk and bool(USES_FILE_PATH.search(text))
        if _READS_UNLISTED.search(text):
            self.inputs.unsure = f"{on_disk} embeds a file that the compiler does not list"

    def _follow(
        self, own_folder: str | None, name: bytes, *, is_next: bool = False, is_probe: bool = False
    ) -> None:
        if (own_folder, name, is_next, is_probe) in self._searched:
            return
        self._searched.add((own_folder, name, is_next, is_probe))
        folders = self._roots.angled if own_folder is None else [own_folder, *self._roots.quoted]
        text = os.fsdecode(name)
        if own_folder is not None and not is_next and _file_id(self._stat_in(own_folder, text)):
            folders = [own_folder]
        self._search(folders, text, is_probe=is_probe)

    def _stat_in(self, folder: str, name: str) -> os.stat_result | None:
        if folder not in self._listings:
            self._listings[folder] = None  # one that cannot be listed may still be searched
            with suppress(OSError):
                self._listings[folder] = {"", ".", "..", *os.listdir(self._roots.on_disk(f"{folder}/"))}
        listing = self._listings[folder]
        if listing is not None and name.partition("/")[0] not in listing:
            return None
        return _status(self._roots.on_disk(f"{folder}/{name}"))

    def _was_used(self, status: os.stat_result | None) -> bool:
        """gcc leaves out of its list a `#pragma once` file that is a copy of one that it has read."""
        return bool(
            status and _file_id(status) and (status.st_size, int(status.st_mtime)) in self._sizes_and_times
        )

    def _search(self, folders: list[str], name: str, *, is_probe: bool = False) -> None:
        """Records every place up to the last file that was used, which is not the first after #include_next.

        For a probe with __has_include, every place is recorded.
        """
        folders, name = ([""], name[1:]) if name.startswith("/") else (folders, name)
        found = [(folder, self._stat_in(folder, name)) for folder in folders]
        while found and not is_probe and not self._was_used(found[-1][1]):
            found.pop()
        for folder, status in found:
            path = f"{folder}/{name}"
            if not status:
                self._add_absent(folder, name)
            elif not self._was_used(status):
                self.inputs.set(path, FILE if _file_id(status) else FOLDER)
                self.inputs.changed_at = max(self.inputs.changed_at, status.st_ctime_ns)
            elif not digest_in(self.inputs.state_of(path)):
                self.inputs.set(path, FILE)
                self._to_scan.append(path)

    def _add_absent(self, folder: str, name: str) -> None:
        """Records only the first missing part of the path, so that one entry covers all of ATen's headers."""
        first, _, rest = name.partition("/")
        if rest and self._stat_in(folder, first):
            self._add_absent(f"{folder}/{first}", rest)
        else:
            self.inputs.folders.setdefault(folder, {})[first] = None

    def _add_precompiled(self, folders: list[str], name: str) -> None:
        """gcc reads NAME.gch instead of a file's first header, and then lists neither."""
        for folder in () if name.startswith("/") else folders:
            if not self._stat_in(folder, f"{name}.gch"):
                self._add_absent(folder, f"{name}.gch")
                continue
            precompiled = Inputs()
            precompiled.add_file(self._roots.on_disk(f"{folder}/{name}.gch"))
            [(path, state)] = precompiled.states()
            self.inputs.set(f"{folder}/{name}.gch", state)
            if state == FOLDER:
                self.inputs.unsure = f"{path} is a folder of precompiled headers"

    def _add_unreached(self) -> bool:
        """Adds files that a macro or the compiler itself included, under every name that leads to them."""
        folders = [*self._user_folders, *self._roots.quoted]
        for file, path in self._read.items():
            if file and file not in self._reached:
                self._reached.add(file)
                parts = os.path.join(os.getcwd(), path).split("/")
                names = ["/".join(parts[start:]) for start in range(len(parts) - 1, 0, -1)]
                leading = [
                    name
                    for name in names
                    if any(_file_id(self._stat_in(folder, name)) == file for folder in folders)
                ]
                for name in leading or ["/".join(parts)]:
                    self._search(folders, name, is_probe=True)
                if self._to_scan:
                    return True
        return False

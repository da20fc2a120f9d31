"""Turns the compiler's list of headers into a record of inputs, with the files whose absence mattered.

The compiler does not say where it looked in vain, so the #include lines of what it read are followed again.
Paths start with the number of a root: a folder of the search path, or that of a file which the command names.
So `<torch/all.h>` means the same on a machine that has torch in another place.
"""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress

from extsmith.compile.search_path import SearchPath
from extsmith.guest.jit.inputs import FILE, FOLDER, Inputs, digest_in, digest_of_bytes, state_of_read

_INCLUDE = re.compile(rb'#[ \t]*(?:include(_next)?|import)[ \t]*([<"])([^<>"\n\0]+)[>"]')
# Libraries wrap __has_include in a macro such as FMT_HAS_INCLUDE.
_ASKS = re.compile(rb'(?i)has_include\w*\s*\(\s*([<"])([^<>"\n\0]+)[>"]')
_WRAPS_ASKING = re.compile(
    rb"(?i)#[ \t]*define[ \t]+\w*has_include\w*\((\w+)\)(?:[ \t(]*__has_include\w*\(\1\))?"
)
_ASKS_BY_MACRO = re.compile(rb"(?im)^[ \t]*#.*has_include\w*[ \t]*\([ \t]*\w")
_READS_UNLISTED = re.compile(rb'\.incbin\b|\.include[ \t]+\\?"|#[ \t]*embed\b')
READS_CLOCK = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")
NAMES_ITSELF = re.compile(rb"__(?:BASE_FILE__|FILE__|builtin_FILE)|source_location")
_FileId = tuple[int, int]


class Roots:
    def __init__(self, search: SearchPath, named: list[str]) -> None:
        """`named` is the source, then the files that the command includes before it."""
        self.named = named
        self.quoted = [str(number) for number in range(len(search.folders))]
        self.angled = self.quoted[search.quote_only :]
        folders = [*search.folders, ".", *map(os.path.dirname, named)]
        self.working = str(len(search.folders))
        self._folders = [os.path.join(os.getcwd(), folder).removesuffix("/") for folder in folders]

    def named_paths(self) -> list[str]:
        first = int(self.working) + 1
        return [f"{first + number}/{os.path.basename(name)}" for number, name in enumerate(self.named)]

    def on_disk(self, path: str) -> str:
        number, slash, rest = path.partition("/")
        return self._folders[int(number)] + slash + rest if number else path


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None


def _file_id(status: os.stat_result | None) -> _FileId | None:
    return (status.st_dev, status.st_ino) if status and stat.S_ISREG(status.st_mode) else None


class HeaderScan:
    def __init__(self, roots: Roots, read: list[str], libraries: tuple[str, ...]) -> None:
        """`libraries` are the folders of torch, Python, the toolkit and the compiler, each with its slash."""
        self.inputs = Inputs()
        self.names_own_path = False  # whether the user's code can hold the path of one of its files
        self._roots, self._libraries = roots, libraries
        statuses = {path: status for path in read if (status := _status(path))}
        self._read = {_file_id(status): path for path, status in statuses.items()}
        if lost := next((path for path in read if path not in statuses), None):
            self.inputs.unsure = f"{lost} was read, and is gone"
        self._copies = {(status.st_size, int(status.st_mtime)) for status in statuses.values()}
        self._reached: set[_FileId | None] = set()
        self._scanned: set[tuple[_FileId | None, str]] = set()
        self._searched: set[tuple[str | None, bytes, bool, bool]] = set()
        self._listings: dict[str, set[str] | None] = {}
        self._real_folders: dict[str, str] = {}
        self._own_folders: dict[str, None] = {}
        self._waiting: list[str] = []

    def run(self, forced: list[str]) -> None:
        """`forced` are the names given to -include that the compiler had to search for."""
        self._waiting = self._roots.named_paths()[::-1]
        for path in self._waiting:
            self._add_precompiled([path.rpartition("/")[0]], path.rpartition("/")[2])
        for name in forced:
            self._search([self._roots.working, *self._roots.quoted], name)
            self._add_precompiled([self._roots.working, *self._roots.quoted], name)
        while self._waiting or self._add_unreached():
            self._scan(self._waiting.pop())

    def _scan(self, path: str) -> None:
        folder, on_disk = path.rpartition("/")[0], self._roots.on_disk(path)
        with open(on_disk, "rb") as file:
            text, status = file.read(), os.fstat(file.fileno())
        self.inputs.set(path, state_of_read(digest_of_bytes(text), status))
        self.inputs.changed_at = max(self.inputs.changed_at, status.st_ctime_ns)
        self._reached.add(_file_id(status))
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(os.path.dirname(on_disk))
        if (_file_id(status), self._real_folders[folder]) in self._scanned:
            return
        self._scanned.add((_file_id(status), self._real_folders[folder]))
        is_source = len(self._scanned) == 1
        if is_source or not on_disk.startswith(self._libraries):
            self._scan_own_code(folder, on_disk, text)
        for following, quote, name in _INCLUDE.findall(text):
            self._follow(folder if quote == b'"' else None, name, is_next=bool(following))
            if is_source:
                self._add_precompiled([folder, *self._roots.quoted], os.fsdecode(name))
        if b"has_include" in text or b"HAS_INCLUDE" in text:
            text = re.sub(rb"\\\r?\n", b"", text)
            for quote, name in _ASKS.findall(text):
                self._follow(folder if quote == b'"' else None, name, is_asked=True)
            if _ASKS_BY_MACRO.search(_WRAPS_ASKING.sub(b"", text)):
                self.inputs.unsure = f"{on_disk} asks for a header whose name comes from a macro"

    def _scan_own_code(self, folder: str, on_disk: str, text: bytes) -> None:
        self._own_folders[folder] = None
        self.inputs.changed_at = max(self.inputs.changed_at, os.lstat(on_disk).st_ctime_ns)
        self.inputs.reads_clock |= bool(READS_CLOCK.search(text))
        self.names_own_path |= "/site-packages/" not in on_disk and bool(NAMES_ITSELF.search(text))
        if _READS_UNLISTED.search(text):
            self.inputs.unsure = f"{on_disk} takes in a file that the compiler does not list"

    def _follow(
        self, beside: str | None, name: bytes, *, is_next: bool = False, is_asked: bool = False
    ) -> None:
        if (beside, name, is_next, is_asked) in self._searched:
            return
        self._searched.add((beside, name, is_next, is_asked))
        folders = self._roots.angled if beside is None else [beside, *self._roots.quoted]
        text = os.fsdecode(name)
        if beside is not None and not is_next and _file_id(self._look(beside, text)):
            folders = [beside]
        self._search(folders, text, is_asked=is_asked)

    def _look(self, folder: str, name: str) -> os.stat_result | None:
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
        return bool(status and _file_id(status) and (status.st_size, int(status.st_mtime)) in self._copies)

    def _search(self, folders: list[str], name: str, *, is_asked: bool = False) -> None:
        """Records every place up to the last file that was used, which is not the first after #include_next."""
        folders, name = ([""], name[1:]) if name.startswith("/") else (folders, name)
        found = [(folder, self._look(folder, name)) for folder in folders]
        while found and not is_asked and not self._was_used(found[-1][1]):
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
                self._waiting.append(path)

    def _add_absent(self, folder: str, name: str) -> None:
        """Only its first missing part, so that one entry stands for all of ATen's thousands of headers."""
        first, _, rest = name.partition("/")
        if rest and self._look(folder, first):
            self._add_absent(f"{folder}/{first}", rest)
        else:
            self.inputs.folders.setdefault(folder, {})[first] = None

    def _add_precompiled(self, folders: list[str], name: str) -> None:
        """gcc takes NAME.gch in the place of a file's first header, and then lists neither."""
        for folder in () if name.startswith("/") else folders:
            if not self._look(folder, f"{name}.gch"):
                self._add_absent(folder, f"{name}.gch")
                continue
            precompiled = Inputs()
            precompiled.add_file(self._roots.on_disk(f"{folder}/{name}.gch"))
            [(path, state)] = precompiled.states()
            self.inputs.set(f"{folder}/{name}.gch", state)
            if state == FOLDER:
                self.inputs.unsure = f"{path} is a folder of precompiled headers"

    def _add_unreached(self) -> bool:
        """Files that a macro or the compiler itself included. Any name that leads to one may have been used."""
        folders = [*self._own_folders, *self._roots.quoted]
        for file, path in self._read.items():
            if file and file not in self._reached:
                self._reached.add(file)
                parts = os.path.join(os.getcwd(), path).split("/")
                names = ["/".join(parts[start:]) for start in range(len(parts) - 1, 0, -1)]
                leading = [n for n in names if any(_file_id(self._look(f, n)) == file for f in folders)]
                for name in leading or ["/".join(parts)]:
                    self._search(folders, name, is_asked=True)
                if self._waiting:
                    return True
        return False

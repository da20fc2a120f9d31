"""Names the files that a compile read as its source names them, so that the list holds on another machine.

`<torch/all.h>` is "the first torch/all.h on the search path" there too, wherever torch is installed. The list
also has the files whose absence mattered, so a new header that hides an old one is noticed.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

ON_SEARCH_PATH = -1
_INCLUDE = re.compile(rb'include(?:_next)?[ \t]*(\(\s*)?([<"])([^<>"\n\0]+)[>"]')
_NEVER_THE_SAME = re.compile(
    rb"\b__(?:DATE|TIME|TIMESTAMP)__\b|\.incbin\b|__has_include\s*\(\s*\w|#\s*embed\b"
)
_NAMES_ITSELF = re.compile(rb"\b__(?:BASE_FILE__|FILE__|builtin_FILE)\b|\bsource_location\b")
_FileId = tuple[int, int]


class Header(NamedTuple):
    name: str
    beside: int  # the number of the file that it is next to, or ON_SEARCH_PATH
    match: int = 0  # on the search path, which of the files of that name
    was_read: bool = False
    by_path: bool = False  # its own path may be in the object's code


def _file_id(path: str) -> _FileId | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


class Finder(NamedTuple):
    """Files are numbered: first the seeds, which the command names, then the headers."""

    seeds: list[str]
    search_path: list[str]

    def matches(self, name: str) -> Iterator[str]:
        return (path for folder in self.search_path if os.path.isfile(path := os.path.join(folder, name)))

    def locate(self, headers: list[Header]) -> list[str | None]:
        paths: list[str | None] = list(self.seeds)
        for header in headers:
            if header.beside == ON_SEARCH_PATH:
                paths.append(next(islice(self.matches(header.name), header.match, None), None))
            else:
                neighbour = paths[header.beside]
                path = neighbour and os.path.join(os.path.dirname(neighbour), header.name)
                paths.append(path if path and os.path.isfile(path) else None)
        return paths[len(self.seeds) :]

    def digest(self, headers: list[Header], paths: list[str | None]) -> str:
        whole = hashlib.sha256(ascii(headers).encode())
        contents: dict[str | None, bytes] = {None: bytes(32)}
        for path in (*self.seeds, *paths):
            if path and path not in contents:
                contents[path] = hashlib.sha256(_read(path)).digest()
            whole.update(contents[path])
        placed = [os.path.abspath(path or "") for h, path in zip(headers, paths, strict=True) if h.by_path]
        whole.update(ascii(placed).encode())
        return whole.hexdigest()


class Lister:
    """Follows the #include lines from the seeds through the files that the compiler said it read."""

    def __init__(self, finder: Finder, read: list[str], libraries: tuple[str, ...], copy: str | None) -> None:
        """`copy` is a folder that is gone after the build, so no path in it can matter to the code."""
        self._finder = finder
        self._libraries = libraries
        self._copy = (os.path.join(os.path.realpath(copy), ""),) if copy else ()
        self._read = {_file_id(path): path for path in read}
        self._headers: list[Header] = []
        self._named: set[tuple[str, str | None]] = set()
        self._waiting = list(enumerate(finder.seeds))
        self._reached = {_file_id(seed) for seed in finder.seeds}

    def headers(self) -> list[Header] | None:
        """None if the object depends on more than these files."""
        if None in self._read:
            return None
        while self._waiting or self._add_unreached():
            if not self._scan(*self._waiting.pop()):
                return None
        return self._headers

    def _add(self, header: Header, path: str | None) -> None:
        file = _file_id(path) if path else None
        is_new = file in self._read and file not in self._reached
        if path and is_new:
            self._reached.add(file)
            self._waiting.append((len(self._finder.seeds) + len(self._headers), path))
        self._headers.append(header._replace(was_read=is_new))

    def _scan(self, number: int, path: str) -> bool:
        text, real = _read(path), os.path.realpath(path)
        if not number or not any(each.startswith(self._libraries) for each in (real, os.path.abspath(path))):
            if _NEVER_THE_SAME.search(text):
                return False
            is_lasting = not real.startswith(self._copy) and "/site-packages/" not in real
            if is_lasting and _NAMES_ITSELF.search(text):
                self._headers.append(Header(os.path.basename(path), number, by_path=True))
        for asked, quote, spelt in _INCLUDE.findall(text):
            name, folder = os.fsdecode(spelt), os.path.dirname(path)
            beside = os.path.join(folder, name) if quote == b'"' else None
            is_beside = bool(beside and os.path.isfile(beside))
            is_used = not is_beside and self._search(name, every=bool(asked))
            is_used = is_used or bool(asked) or bool(beside and _file_id(beside) in self._read)
            if beside and is_used and (name, folder) not in self._named:
                self._named.add((name, folder))
                self._add(Header(name, number), beside if is_beside else None)
        return True

    def _search(self, name: str, *, every: bool = False) -> bool:
        """Adds the matches up to the last that was read, or for __has_include `every` one and the lack of more."""
        if (name, "" if every else None) in self._named:
            return True
        found: list[str | None] = list(self._finder.matches(name))
        while found and not every and _file_id(found[-1] or "") not in self._read:
            found.pop()
        for match, path in enumerate([*found, None] if every else found):
            self._add(Header(name, ON_SEARCH_PATH, match), path)
            self._named.add((name, "" if every else None))
        return bool(found)

    def _add_unreached(self) -> bool:
        """One file that was included through a macro, or by the compiler itself."""
        file = next((file for file in self._read if file not in self._reached), None)
        if not file:
            return False
        path = os.path.abspath(self._read[file])
        parts = path.split(os.sep)
        for name in (os.sep.join(parts[start:]) for start in range(len(parts) - 1, 0, -1)):
            if file in map(_file_id, self._finder.matches(name)) and self._search(name):
                return True
        name = os.path.relpath(path, os.path.dirname(os.path.abspath(self._finder.seeds[0])))
        is_found = _file_id(os.path.join(os.path.dirname(self._finder.seeds[0]), name)) == file
        self._add(Header(name if is_found else os.path.realpath(self._read[file]), 0), self._read[file])
        return True

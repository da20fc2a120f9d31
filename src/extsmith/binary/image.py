"""An ELF file as the dynamic loader sees it (the System V ABI, with GNU's hash table and symbol versions).

Only the bytes that a question needs are read, so a library's size hardly matters. A general ELF parser takes
seconds over the symbol tables of torch's libraries.
"""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from extsmith.knowledge.files import table

_HEADER = struct.Struct("<16xHH12xQQ6xHHHHH")  # type, machine, then where the two header tables are
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")  # type, offset, address, size in the file
_SECTION = struct.Struct("<II16xQQI20x")  # name, type, offset, size, link
_TAG = struct.Struct("<qQ")
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section
_NEEDED_FILE = struct.Struct("<2xHIII")  # versions, file name, first version, next file
_NEEDED_VERSION = struct.Struct("<4xHHII")  # flags, index, name, next
_DEFINED_VERSION = struct.Struct("<2xHH6xII")  # flags, index, first name, next
_WORD, _HALF, _GNU_HASH_HEADER = struct.Struct("<I"), struct.Struct("<H"), struct.Struct("<4I")

_EXECUTABLE, _SHARED = 2, 3
_LOAD, _DYNAMIC, _NO_BITS = 1, 2, 8
_NEEDED, _PLT_SIZE, _HASH, _STRINGS, _SYMBOLS, _RELA, _RELA_SIZE = 1, 2, 4, 5, 6, 7, 8
_SONAME, _RPATH, _PLT, _RUNPATH = 14, 15, 23, 29
_GNU_HASH, _VERSIONS, _RELATIVE_COUNT = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFF9
_FLAGS_1, _VERSIONS_DEFINED, _VERSIONS_NEEDED = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
_LOCAL, _WEAK, _BASE_VERSION, _WEAK_VERSION, _HIDDEN, _PIE = 0, 2, 1, 2, 0x8000, 0x8000000
_RELA_BYTES = 24
_LONGEST_NAME = 1 << 16
_LONGEST_LIST = 1 << 15  # of tags, versions or one hash chain


class UnreadableFileError(Exception):
    """The text goes after the file's name: "is cut short"."""


class ForeignError(UnreadableFileError):
    """A sound file that is made for another system or processor."""


@dataclass(frozen=True)
class Import:
    name: str
    version: str | None = None


def gnu_hash(name: bytes) -> int:
    value = 5381
    for byte in name:
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value


def _classic_hash(name: bytes) -> int:
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ (value & 0xF0000000) >> 24) & 0x0FFFFFFF
    return value


def _processor(number: int) -> str:
    return str(table("binaries")["processors"].get(str(number), f"processor {number}"))


def _not_elf(start: bytes) -> UnreadableFileError:
    if not start:
        return UnreadableFileError("is empty")
    if b"\x7fELF".startswith(start[:4]):
        return UnreadableFileError(f"is cut short: it has only {len(start)} bytes")
    for row in table("binaries")["foreign"]:
        if start.lstrip().hex().startswith(tuple(row["starts"])):
            kind = ForeignError if "system" in row else UnreadableFileError
            return kind(f"is {row['is']}, not a Linux shared library")
    return UnreadableFileError("is not a shared library")


class Image:
    """A 64-bit little-endian library or program. Any method may raise UnreadableError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # opening a pipe would wait for ever
        try:
            status = os.fstat(self._file)
            if not stat.S_ISREG(status.st_mode):
                raise UnreadableFileError("is not a regular file")
            self.size, self.identity = status.st_size, (status.st_dev, status.st_ino)
            self._read_headers()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._file >= 0:
            os.close(self._file)
            self._file = -1

    def __enter__(self) -> Image:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def read(self, offset: int, size: int) -> bytes:
        """Fewer bytes at the end of the file."""
        return os.pread(self._file, min(size, self.size - offset), offset) if 0 <= offset < self.size else b""

    def _exactly(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise UnreadableFileError("is damaged: one of its tables lies past its end")
        return self.read(offset, size)

    def _unpack(self, layout: struct.Struct, offset: int) -> tuple[int, ...]:
        return layout.unpack(self._exactly(offset, layout.size))

    def _must_reach(self, end: int) -> None:
        if end > self.size:
            raise UnreadableFileError(f"is cut short: it has {self.size:,} bytes of at least {end:,}")

    def _read_headers(self) -> None:
        start = self.read(0, _HEADER.size)
        if start[:4] != b"\x7fELF" or len(start) < _HEADER.size:
            raise _not_elf(start)
        if start[4:6] != b"\2\1":
            number = int.from_bytes(start[18:20], "little" if start[5] == 1 else "big")
            raise ForeignError(f"is built for {_processor(number)}, as a 32-bit or big-endian file")
        kind, self._machine, segments_at, sections_at, segment_size, segments, *rest = _HEADER.unpack(start)
        if kind not in (_EXECUTABLE, _SHARED):
            raise UnreadableFileError(f"is {'an object file, ' * (kind == 1)}not a shared library")
        if segment_size != _SEGMENT.size:
            raise UnreadableFileError("is damaged: its header is not valid")
        self._section_table = (sections_at, rest[1] if rest[0] == _SECTION.size else 0, rest[2])
        self._must_reach(max(segments_at + segments * _SEGMENT.size, sections_at + rest[0] * rest[1]))
        rows = list(_SEGMENT.iter_unpack(self.read(segments_at, segments * _SEGMENT.size)))
        self._loaded = [row[1:] for row in rows if row[0] == _LOAD]
        self._must_reach(max((offset + size for offset, _, size in self._loaded), default=0))
        self._tags: dict[int, list[int]] = {}
        for _, offset, _, size in (row for row in rows if row[0] == _DYNAMIC):
            count = min(size // _TAG.size, _LONGEST_LIST)
            for tag, value in _TAG.iter_unpack(self._exactly(offset, count * _TAG.size)):
                if not tag:
                    break
                self._tags.setdefault(tag, []).append(value)
        self.is_program = kind == _EXECUTABLE or bool(self._value(_FLAGS_1) & _PIE)
        self._strings, self._symbols = self._table(_STRINGS), self._table(_SYMBOLS)
        if not self.is_program and not (self._strings and self._symbols):
            raise UnreadableFileError("is damaged, or holds only debugging data: it has no dynamic symbols")

    def _value(self, tag: int) -> int:
        return self._tags.get(tag, [0])[-1]

    def _table(self, tag: int) -> int:
        """Where in the file the table is that a tag points to. 0 if there is none."""
        if not (wanted := self._value(tag)):
            return 0
        for offset, address, size in reversed(self._loaded):
            if address <= wanted <= address + size:  # an empty table may sit at the very end
                return int(offset + wanted - address)
        raise UnreadableFileError("is damaged: one of its tables lies outside what is loaded")

    def offset_of(self, address: int) -> int | None:
        """None for an address that the file has no bytes for, as in .bss."""
        within = (
            offset + address - start for offset, start, size in self._loaded if 0 <= address - start < size
        )
        return next(within, None)

    def _text_at(self, offset: int) -> str:
        for size in (256, _LONGEST_NAME):
            text, ended, _ = self.read(offset, size).partition(b"\0")
            if ended:
                return os.fsdecode(text)
        raise UnreadableFileError("is damaged: one of its names has no end")

    def _texts(self, tag: int) -> tuple[str, ...]:
        return tuple(self._text_at(self._strings + value) for value in self._tags.get(tag, ()))

    @property
    def processor(self) -> str:
        return _processor(self._machine)

    @cached_property
    def soname(self) -> str | None:
        return next(iter(self._texts(_SONAME)), None)

    @cached_property
    def needed(self) -> tuple[str, ...]:
        return self._texts(_NEEDED)

    @cached_property
    def runpath(self) -> tuple[str, ...] | None:
        return tuple(self._texts(_RUNPATH)[-1].split(":")) if _RUNPATH in self._tags else None

    @cached_property
    def rpath(self) -> tuple[str, ...]:
        """The loader ignores it beside a RUNPATH."""
        return tuple(self._texts(_RPATH)[-1].split(":")) if _RPATH in self._tags and not self.runpath else ()

    @cached_property
    def sections(self) -> dict[str, tuple[int, int]]:
        """Where each starts and ends in the file."""
        offset, count, names_index = self._section_table
        if offset and (not count or names_index == 0xFFFF):  # too many for the header's fields
            *_, stated_count, stated_index = self._unpack(_SECTION, offset)
            count, names_index = count or stated_count, stated_index
        rows = list(_SECTION.iter_unpack(self._exactly(offset, count * _SECTION.size))) if offset else []
        if names_index >= len(rows):
            return {}
        stored = [row for row in rows[1:] if row[1] != _NO_BITS]
        self._must_reach(max((start + size for _, _, start, size, _ in stored), default=0))
        names = rows[names_index][2]
        return {self._text_at(names + name): (start, start + size) for name, _, start, size, _ in stored}

    def _linked(self, layout: struct.Struct, offset: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """The records of a list in which the last field of each leads to the next."""
        for _ in range(_LONGEST_LIST if offset else 0):
            fields = self._unpack(layout, offset)
            yield offset, fields
            if not fields[-1]:
                return
            offset += fields[-1]

    @cached_property
    def _needed_versions(self) -> dict[int, tuple[str, str, bool]]:
        found: dict[int, tuple[str, str, bool]] = {}
        for offset, (_, file, first, _) in self._linked(_NEEDED_FILE, self._table(_VERSIONS_NEEDED)):
            for _, (flags, index, name, _) in self._linked(_NEEDED_VERSION, offset + first):
                if index & ~_HIDDEN in found:
                    raise UnreadableFileError("is damaged: its list of symbol versions is not valid")
                texts = (self._text_at(self._strings + each) for each in (file, name))
                found[index & ~_HIDDEN] = (next(texts), next(texts), bool(flags & _WEAK_VERSION))
        return found

    @property
    def needed_versions(self) -> list[tuple[str, str]]:
        """Such as ("libc.so.6", "GLIBC_2.34")."""
        return [(file, name) for file, name, weak in self._needed_versions.values() if not weak]

    @cached_property
    def defined_versions(self) -> dict[int, str]:
        return {
            index: self._text_at(self._strings + self._unpack(_WORD, offset + first)[0])
            for offset, (flags, index, first, _) in self._linked(
                _DEFINED_VERSION, self._table(_VERSIONS_DEFINED)
            )
            if not flags & _BASE_VERSION
        }

    @cached_property
    def _versions_at(self) -> int:
        return self._table(_VERSIONS)

    def _version_index(self, symbol: int) -> int:
        return self._unpack(_HALF, self._versions_at + 2 * symbol)[0] if self._versions_at else 1

    def _relocated_symbols(self) -> set[int]:
        found: set[int] = set()
        step = _RELA_BYTES << 16
        for tag, size_tag in ((_RELA, _RELA_SIZE), (_PLT, _PLT_SIZE)):
            start, count = self._table(tag), self._value(size_tag) // _RELA_BYTES
            skipped = self._value(_RELATIVE_COUNT) if tag == _RELA else 0  # these name no symbol
            end = start + count * _RELA_BYTES if start else 0
            for offset in range(start + skipped * _RELA_BYTES, end, step):
                found.update(memoryview(self._exactly(offset, min(step, end - offset))).cast("I")[3::6])
        return found - {0}

    @cached_property
    def imports(self) -> tuple[Import, ...]:
        """The symbols that another file must define for this one to load."""
        found = []
        for index in sorted(self._relocated_symbols()):
            name, info, section = self._unpack(_SYMBOL, self._symbols + index * _SYMBOL.size)
            if not section and info >> 4 not in (_LOCAL, _WEAK):
                needed = self._needed_versions.get(self._version_index(index) & ~_HIDDEN)
                found.append(Import(self._text_at(self._strings + name), needed[1] if needed else None))
        return tuple(found)

    @cached_property
    def _gnu_table(self) -> tuple[memoryview, int, memoryview, int, int] | None:
        """The Bloom filter and its shift, the buckets, the first hashed symbol, and where the chains are."""
        if not (start := self._table(_GNU_HASH)):
            return None
        buckets, first, words, shift = self._unpack(_GNU_HASH_HEADER, start)
        if not buckets or not words or words + buckets > 1 << 24:
            raise UnreadableFileError("is damaged: its hash table is not valid")
        start += _GNU_HASH_HEADER.size
        data = memoryview(self._exactly(start, words * 8 + buckets * 4))
        return data[: words * 8].cast("Q"), shift, data[words * 8 :].cast("I"), first, start + len(data)

    def _candidates(self, name: bytes, hashed: int) -> Iterator[int]:
        if self._gnu_table:
            bloom, shift, buckets, first, chains = self._gnu_table
            word = bloom[hashed // 64 % len(bloom)]
            start = buckets[hashed % len(buckets)]
            if not (word >> hashed % 64 & word >> (hashed >> shift) % 64 & 1) or start < max(first, 1):
                return
            for index in range(start, start + _LONGEST_LIST):
                (stored,) = self._unpack(_WORD, chains + 4 * (index - first))
                if stored | 1 == hashed | 1:
                    yield index
                if stored & 1:
                    return
        elif (start := self._table(_HASH)) and (count := self._unpack(_WORD, start)[0]):
            (index,) = self._unpack(_WORD, start + 8 + 4 * (_classic_hash(name) % count))
            for _ in range(_LONGEST_LIST):
                if not index:
                    return
                yield index
                (index,) = self._unpack(_WORD, start + 8 + 4 * (count + index))

    def defines(self, symbol: Import, hashed: int | None = None) -> bool:
        """`hashed` is the name's `gnu_hash`, for a caller who asks many libraries."""
        name = os.fsencode(symbol.name)
        for index in self._candidates(name, gnu_hash(name) if hashed is None else hashed):
            at, info, section = self._unpack(_SYMBOL, self._symbols + index * _SYMBOL.size)
            if (
                not section
                or info >> 4 == _LOCAL
                or self.read(self._strings + at, len(name) + 1) != name + b"\0"
            ):
                continue
            number = self._version_index(index)
            version = self.defined_versions.get(number & ~_HIDDEN)
            if symbol.version and version:
                if version == symbol.version:
                    return True
            elif not number & _HIDDEN or number & ~_HIDDEN <= 2:  # 2 is a library's oldest version
                return True
        return False

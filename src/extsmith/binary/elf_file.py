"""Opens an ELF file, and reads its sections and symbol tables.

These two tables are unpacked here and not with pyelftools, because the compiler wrapper and the JIT read them
on every build. pyelftools takes 20 ms to import and 25 microseconds a symbol (0.2 s for libtorch_python).
"""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

ELF_MAGIC = b"\x7fELF"
ET_REL, ET_EXEC, ET_DYN = 1, 2, 3
SHT_SYMTAB, SHT_NOBITS, SHT_DYNSYM = 2, 8, 11
STB_LOCAL, STB_WEAK, STB_GNU_UNIQUE = 0, 2, 10
SYMBOL_ENTRY = struct.Struct("<IBxHQQ")  # st_name, st_info, st_shndx, st_value, st_size

_HEADER = struct.Struct("<16xHH20xQ10xHHH")  # e_type, e_machine, e_shoff, e_shentsize, e_shnum, e_shstrndx
_SECTION_HEADER = struct.Struct("<II8xQQQI20x")
_SHN_XINDEX = 0xFFFF
_MAX_NAME_BYTES = 1 << 16

_Self = TypeVar("_Self", bound="ElfFile")


class UnreadableFileError(Exception):
    """The message continues a sentence that starts with the file's name: "is cut short"."""


class ForeignFileError(UnreadableFileError):
    """A valid file for another operating system or processor."""


class Section(NamedTuple):
    name_offset: int
    type: int
    address: int
    offset: int
    size: int
    link: int


class ElfSymbol(NamedTuple):
    name: bytes
    binding: int
    type: int
    section_index: int  # 0 if the symbol is undefined
    address: int
    size: int
    entry_offset: int  # where its entry is in the file


def _processor_name(machine: int) -> str:
    from extsmith.knowledge.files import table

    return str(table("binaries")["processors"].get(str(machine), f"processor {machine}"))


def _not_elf_error(start: bytes) -> UnreadableFileError:
    from extsmith.knowledge.files import table

    if not start:
        return UnreadableFileError("is empty")
    if ELF_MAGIC.startswith(start[:4]):
        return UnreadableFileError(f"is cut short: it has only {len(start)} bytes")
    for row in table("binaries")["foreign"]:
        if start.lstrip().hex().startswith(tuple(row["starts"])):
            error = ForeignFileError if "system" in row else UnreadableFileError
            return error(f"is {row['is']}, not a Linux shared library")
    return UnreadableFileError("is not a shared library")


class ElfFile:
    """A 64-bit little-endian ELF file, read on demand. Any method may raise UnreadableFileError."""

    def __init__(self, path: Path, *, allow_object_file: bool = False) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # opening a pipe would block
        try:
            status = os.fstat(self._descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise UnreadableFileError("is not a regular file")
            self.size, self.identity = status.st_size, (status.st_dev, status.st_ino)
            self._allow_object_file = allow_object_file
            self._read_headers()
        except BaseException:
            os.close(self._descriptor)
            raise

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def read(self, offset: int, size: int) -> bytes:
        """Returns fewer bytes at the end of the file."""
        if not 0 <= offset < self.size:
            return b""
        return os.pread(self._descriptor, min(size, self.size - offset), offset)

    def _read_exactly(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise UnreadableFileError("is damaged: one of its tables lies past its end")
        return os.pread(self._descriptor, size, offset)

    def _read_string(self, offset: int) -> str:
        for size in (256, _MAX_NAME_BYTES):
            text, terminator, _ = self.read(offset, size).partition(b"\0")
            if terminator:
                return os.fsdecode(text)
        raise UnreadableFileError("is damaged: one of its names has no end")

    def _require_size(self, size: int) -> None:
        if size > self.size:
            raise UnreadableFileError(f"is cut short: it has {self.size:,} bytes of at least {size:,}")

    def _read_headers(self) -> None:
        start = self.read(0, _HEADER.size)
        if not start.startswith(ELF_MAGIC) or len(start) < _HEADER.size:
            raise _not_elf_error(start)
        if start[4:6] != b"\2\1":  # ELFCLASS64, ELFDATA2LSB
            machine = int.from_bytes(start[18:20], "little" if start[5] == 1 else "big")
            raise ForeignFileError(f"is built for {_processor_name(machine)}, as a 32-bit or big-endian file")
        self._type, self._machine, offset, entry_size, count, self._names_index = _HEADER.unpack(start)
        if self._type == ET_REL and not self._allow_object_file:
            raise UnreadableFileError("is an object file, not a shared library")
        if self._type not in (ET_REL, ET_EXEC, ET_DYN):
            raise UnreadableFileError("is not a shared library")
        self._require_size(offset + entry_size * count)
        self._sections_offset = offset if entry_size == _SECTION_HEADER.size else 0
        self._section_count = count

    @property
    def processor(self) -> str:
        return _processor_name(self._machine)

    @cached_property
    def section_headers(self) -> list[Section]:
        offset, size = self._sections_offset, _SECTION_HEADER.size
        if not offset:
            return []
        # A count that is too large for the file header is in the first section header.
        count = self._section_count or Section(*_SECTION_HEADER.unpack(self._read_exactly(offset, size))).size
        return list(map(Section._make, _SECTION_HEADER.iter_unpack(self._read_exactly(offset, count * size))))

    @cached_property
    def sections(self) -> dict[str, tuple[int, int]]:
        """The start and end offset of each section that has bytes in the file, by name."""
        headers = self.section_headers
        names_index = headers[0].link if headers and self._names_index == _SHN_XINDEX else self._names_index
        if names_index >= len(headers):
            return {}
        stored = [section for section in headers[1:] if section.type != SHT_NOBITS]
        self._require_size(max((section.offset + section.size for section in stored), default=0))
        names = headers[names_index].offset
        return {
            self._read_string(names + section.name_offset): (section.offset, section.offset + section.size)
            for section in stored
        }

    def _symbol_table(self, section_type: int) -> Section | None:
        return next((section for section in self.section_headers if section.type == section_type), None)

    def symbol_names(self, section_type: int) -> bytes:
        """The string table of SHT_SYMTAB or SHT_DYNSYM."""
        if not (table := self._symbol_table(section_type)):
            return b""
        strings = self.section_headers[table.link]
        return self._read_exactly(strings.offset, strings.size)

    def global_symbols(self, section_type: int) -> Iterator[ElfSymbol]:
        """The symbols of SHT_SYMTAB or SHT_DYNSYM that are not local."""
        if not (table := self._symbol_table(section_type)):
            return
        names, entries = self.symbol_names(section_type), self._read_exactly(table.offset, table.size)
        for index, (name, info, section, address, size) in enumerate(SYMBOL_ENTRY.iter_unpack(entries)):
            if info >> 4 != STB_LOCAL:
                text, entry_offset = (
                    names[name : names.index(0, name)],
                    table.offset + index * SYMBOL_ENTRY.size,
                )
                yield ElfSymbol(text, info >> 4, info & 0xF, section, address, size, entry_offset)

"""Replaces the fatbin, which holds the device code, in a CUDA file's object."""

from __future__ import annotations

import os
import re
import struct
from contextlib import suppress
from pathlib import Path

from extsmith.binary.elf_file import ElfFile
from extsmith.compile.fast.nvcc_steps import NvccPasses, fatbin_name_in
from extsmith.compile.fast.preprocessor import read_text

_FATBIN_SECTION = re.compile(r'^"\.section (\w*\.?\w+),', re.MULTILINE)
_FATBIN_WORDS = re.compile(r'^"\.quad (.*)\\n"$', re.MULTILINE)
_SECTION_TABLE = struct.Struct("<40xQ")  # e_shoff
_SECTION_HEADER_BYTES, _SECTION_PLACE = 64, 24  # sh_offset, and then sh_size, are this far into a header


def _fatbin(plan: NvccPasses) -> tuple[str, bytes]:
    """The section's name and its content, from the assembler text that fatbinary wrote."""
    source = read_text(fatbin_source(plan))
    [section] = _FATBIN_SECTION.findall(source)
    words = [int(word, 16) for line in _FATBIN_WORDS.findall(source) for word in line.split(",")]
    return section, struct.pack(f"<{len(words)}Q", *words)


def fatbin_source(plan: NvccPasses) -> str:
    return os.path.join(os.path.dirname(plan.host_source), fatbin_name_in(plan.device_passes[0]))


def replace_fatbin(path: Path, plan: NvccPasses) -> None:
    """Clears the old one, appends the one that was just made, and points the section's header at it."""
    name, content = _fatbin(plan)
    with ElfFile(path, allow_object_file=True) as file:
        start, end = file.sections[name]
        places = [(section.offset, section.size) for section in file.section_headers]
        (table,) = _SECTION_TABLE.unpack(file.read(0, _SECTION_TABLE.size))
    with path.open("r+b") as stream:
        stream.seek(start)
        stream.write(bytes(end - start))
        offset = stream.seek(-(-path.stat().st_size // 8) * 8)
        stream.write(content)
        stream.seek(table + places.index((start, end - start)) * _SECTION_HEADER_BYTES + _SECTION_PLACE)
        stream.write(struct.pack("<QQ", offset, len(content)))


def has_fatbin_in_a_section_of_its_own(path: Path, plan: NvccPasses) -> bool:
    with suppress(ValueError, KeyError), ElfFile(path, allow_object_file=True) as file:
        name, content = _fatbin(plan)
        start, end = file.sections[name]
        return file.read(start, end - start) == content
    return False

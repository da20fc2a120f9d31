"""Checks which symbols an object file defines and needs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from extsmith.binary.elf_file import SHT_DYNSYM, SHT_SYMTAB, ElfFile, UnreadableFileError

_LIBRARY_SYMBOL = re.compile(
    rb"_Z(?:T[VIST]|GVZ?|Z)?(?:N[KRO]*)?(?:2at|3c10|5torch|6caffe2|8pybind11|3ska|S[tabsiod]|9__gnu_cxx)"
)


def global_symbols(path: str) -> tuple[list[bytes], list[bytes]]:
    """The symbols that an object file defines, and those that it needs."""
    defined: list[bytes] = []
    needed: list[bytes] = []
    with suppress(UnreadableFileError), ElfFile(Path(path), allow_object_file=True) as file:
        for symbol in file.global_symbols(SHT_SYMTAB):
            (defined if symbol.section_index else needed).append(symbol.name)
    return defined, needed


def lost_definition(path: str, libraries: Iterable[str]) -> str | None:
    """A torch or libstdc++ symbol that the object needs and no library has: header pruning removed its definition."""
    missing = [name for name in global_symbols(path)[1] if _LIBRARY_SYMBOL.match(name)]
    for library in libraries:
        if missing:
            with suppress(UnreadableFileError), ElfFile(Path(library)) as file:
                names = file.symbol_names(SHT_DYNSYM)
                missing = [name for name in missing if name + b"\0" not in names]
    return missing[0].decode() if missing else None

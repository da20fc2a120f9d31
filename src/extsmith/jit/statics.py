"""Lets a reloaded library have its own copy of an inline or static variable whose initial value was edited.

gcc makes inline variables, and static ones of inline functions and templates, unique in the process. So state
carries over to a reloaded library, as it does with torch, but an edited table of constants would keep its old values.
"""

from __future__ import annotations

import hashlib
import os
import re
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from extsmith.binary.image import Image
from extsmith.system.files import file_digest

_SYMBOL = struct.Struct("<IB3xQQ")  # name, binding and type, address, size
_INFO_AT = 4
_UNIQUE, _WEAK, _THREAD_LOCAL = 10, 2, 6
_GUARD = "_ZGV"  # in place of _Z, names the flag that says whether a variable has been initialised
# These must stay one, for torch's own libraries too. Before the namespace come the marks of guards and locals.
_OF_A_LIBRARY = re.compile(
    rb"_Z(GV|GR|T[HW])?Z*N?[rVKRO]*(S[tabsiod]|3c10|4c10d|2at|5torch|6caffe2|8pybind11|9__gnu_cxx|3fmt|6thrust|3cub|4cuda)"
)


class _StaticVariable(NamedTuple):
    name: str
    binding_at: int  # in the file
    value_at: int | None
    size: int


def _unique_variables(image: Image) -> Iterator[_StaticVariable]:
    """The user's own."""
    tables = [image.sections.get(name, (0, 0)) for name in (".dynsym", ".dynstr")]
    symbols, names = (image.read(start, end - start) for start, end in tables)
    for number, (at, info, address, size) in enumerate(_SYMBOL.iter_unpack(symbols)):
        if info >> 4 == _UNIQUE and not _OF_A_LIBRARY.match(name := names[at : names.index(0, at)]):
            value_at = None if info & 0xF == _THREAD_LOCAL else image.offset_of(address)
            yield _StaticVariable(
                os.fsdecode(name), tables[0][0] + number * _SYMBOL.size + _INFO_AT, value_at, size
            )


def shared_statics(library: Path) -> dict[str, str]:
    """By name, a digest of each one's initial value."""
    digests, of_library = {}, file_digest(library)
    with Image(library) as image:
        start, end = image.sections.get(".data.rel.ro", (0, 0))
        for name, _, at, size in _unique_variables(image):
            if at is None:
                digests[name] = f"{size} bytes"
            elif start <= at < end:  # constant pointers, which lead into this library
                digests[name] = of_library
            else:
                digests[name] = hashlib.sha256(image.read(at, size)).hexdigest()
    return digests


def keep_statics_to_itself(library: Path, names: Collection[str]) -> None:
    """As -fno-gnu-unique does, but only for these, and with no compile."""
    wanted = {*names, *(_GUARD + name.removeprefix("_Z") for name in names)}
    wanted |= {f"{_GUARD}{len(name)}{name}" for name in names}  # those at global scope are not mangled
    with Image(library) as image:
        places = [each.binding_at for each in _unique_variables(image) if each.name in wanted]
    content = bytearray(library.read_bytes())
    for place in places:
        content[place] = _WEAK << 4 | content[place] & 0xF
    library.write_bytes(content)

"""Reads the C++ symbols that linkers and loaders name in their errors."""

from __future__ import annotations

import re
from dataclasses import dataclass

from extsmith.binary.demangle import demangled, string_abi

_ITANIUM_START = re.compile(r"_ZT[ISV]N?|_Z(?:GV|TH|TW)?N?K?")


@dataclass(frozen=True)
class Symbol:
    name: str  # qualified, without arguments
    readable: str
    cxx11_abi: bool | None  # None unless it mentions std::string


def read_symbol(text: str) -> Symbol:
    """Takes Itanium and MSVC symbols, and ones that the linker has demangled."""
    text = text.rstrip(",.")
    if text.startswith("?"):
        name = "::".join(reversed(re.findall(r"[A-Za-z_]\w*", text.partition("@@")[0])))
        return Symbol(name, name, None)
    mangled = text[1:] if text.startswith("__Z") else text  # Mach-O adds an underscore
    if not mangled.startswith("_Z"):
        found = re.search(r"([\w:~]+)(?:<[^(]*)?\(|([\w:~]+)[^ ]*$", text)
        abi = True if "cxx11" in text else False if "std::string" in text else None
        return Symbol((found[1] or found[2]) if found else text, text, abi)
    name = _leading_name(mangled)
    readable = demangled(mangled) or name or mangled
    abi = (
        True
        if "cxx11" in mangled
        else False
        if re.search(r"std::string\b", readable)
        else string_abi([mangled])
    )
    return Symbol(name, readable, abi)


def _leading_name(mangled: str) -> str:
    """The qualified name. Unlike the demangler, this also works on a truncated symbol."""
    start = _ITANIUM_START.match(mangled)
    rest = mangled[start.end() if start else 0 :]
    parts = []
    if re.match("S[tsaiod]", rest):
        parts, rest = ["std"], rest[2:]
    while found := re.match(r"[0-9]{1,3}", rest):
        end = found.end() + int(found[0])
        parts.append(rest[found.end() : end])
        rest = rest[end:] if "N" in mangled[:6] else ""
    return "::".join(parts)

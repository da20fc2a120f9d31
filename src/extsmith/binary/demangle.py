"""Reads mangled C++ symbol names, with the demangler of the system's C++ library."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Iterable
from functools import cache
from typing import Any

_MAX_SYMBOL_LENGTH = 1024  # the demangler itself refuses more
_STRING = re.compile(r"basic_string<char, std::char_traits<char>, std::allocator<char> ?>")
_NEW_STRING = re.compile(r"7__cxx1112basic_string|B5cxx11")
_OLD_STRING = re.compile(r"_ZNK?Ss|_Z.*(?:RK|[PRO]|E)Ss")


def string_abi(symbols: Iterable[str]) -> bool | None:
    """True if these use the C++11 std::string, False for the older one, and None if they use neither."""
    symbols = list(symbols)
    if any(_NEW_STRING.search(name) for name in symbols):
        return True
    return False if any(_OLD_STRING.match(name) for name in symbols) else None


@cache
def _demangler() -> Any:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (OSError, AttributeError):
        return None
    function.restype = ctypes.c_void_p
    return function


def demangled(symbol: str) -> str | None:
    """None for an invalid symbol, and on a system without libstdc++."""
    if not symbol.startswith("_Z") or len(symbol) > _MAX_SYMBOL_LENGTH or not _demangler():
        return None
    address = _demangler()(os.fsencode(symbol), None, None, None)
    if not address:
        return None
    text = ctypes.string_at(address).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return _STRING.sub("string", text)

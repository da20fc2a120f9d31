"""Turns C++ symbols into declarations, with the demangler in the system's C++ library."""

from __future__ import annotations

import ctypes
import os
import re
from functools import cache
from typing import Any

_LONGEST = 1024  # the demangler itself refuses more
_STRING = re.compile(r"basic_string<char, std::char_traits<char>, std::allocator<char> ?>")


@cache
def _demangler() -> Any:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (OSError, AttributeError):
        return None
    function.restype = ctypes.c_void_p
    return function


def demangled(symbol: str) -> str | None:
    if not symbol.startswith("_Z") or len(symbol) > _LONGEST or not _demangler():
        return None
    address = _demangler()(os.fsencode(symbol), None, None, None)
    if not address:
        return None
    text = ctypes.string_at(address).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return _STRING.sub("string", text)

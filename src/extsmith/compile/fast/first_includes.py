"""Finds the library headers that a file includes before anything else, also through a header of the user's."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from extsmith.compile.fast.preprocessor import Preprocessor
from extsmith.cxx.arguments import has_option, option_values

_BLANK = r"(?:\s|//[^\n\\]*\n|/\*(?:[^*\\]|\*(?!/))*\*/)*"
_INCLUDE = re.compile(_BLANK + r'#[ \t]*include[ \t]*(?:<([\w./+-]+)>|"([\w./+-]+)")')
_GUARD = re.compile(rf"{_BLANK}#[ \t]*(?:pragma[ \t]+once|ifndef[ \t]+(\w+)\s*#[ \t]*define[ \t]+\1)[ \t]*\n")
_MAIN_HEADER = re.compile(r"torch/(extension|torch|types|script|all|python)\.h|ATen/ATen\.h")
_LARGEST_HEADER = "torch/extension.h"


class FirstIncludes(NamedTuple):
    names: tuple[str, ...]  # up to the last of torch's main headers. Empty if there is none
    user_headers: tuple[str, ...]  # the real paths of those that lead to them
    guards: tuple[str, ...]  # the macros that those define first


def _text_of(file: str) -> str:
    """With universal newlines, as the preprocessor reads it."""
    return Path(file).read_text(encoding="latin-1").removeprefix("\xef\xbb\xbf")


def _users_header(
    cpp: Preprocessor, name: str, includer: str, is_installed: Callable[[str], bool]
) -> str | None:
    """Where `#include "name"` finds it, unless that is where `#include <name>` finds a library's."""
    for folder in (os.path.dirname(includer), *option_values(cpp.options, "-I")):
        if os.path.isfile(path := os.path.join(folder, name)):
            return None if folder != os.path.dirname(includer) and is_installed(folder) else path
    return None


def first_includes(cpp: Preprocessor, source: str, is_installed: Callable[[str], bool]) -> FirstIncludes:
    """It goes on to the last main header, since `load_inline` puts torch/types.h before a CUDA source's own includes."""
    found = seen = FirstIncludes((), (), ())
    file, text, position = source, _text_of(source), 0
    while _LARGEST_HEADER not in seen.names and (include := _INCLUDE.match(text, position)):
        (angled, quoted), position = include.groups(), include.end()
        if quoted and has_option(cpp.options, "-iquote"):
            break
        if quoted and (header := _users_header(cpp, quoted, file, is_installed)):
            # The walk does not come back from a header.
            file, text, real = header, _text_of(header), os.path.realpath(header)
            guard = _GUARD.match(text)
            position, guards = (guard.end(), tuple(filter(None, guard.groups()))) if guard else (0, ())
            if real in seen.user_headers or not set(guards).isdisjoint(seen.guards):
                break
            seen = FirstIncludes(seen.names, (*seen.user_headers, real), (*seen.guards, *guards))
        elif (name := angled or quoted) not in seen.names:
            seen = seen._replace(names=(*seen.names, name))
            found = seen if _MAIN_HEADER.fullmatch(name) else found
    return found

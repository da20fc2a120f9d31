"""Which commands the fast compile can take."""

from __future__ import annotations

import os
import re

from extsmith.compile.commands import uses_torch
from extsmith.compile.fast.settings import UnsupportedFlagError
from extsmith.cxx.arguments import has_option, source_files

# Options that keep unused code or macros, change the preprocessor's output, or come from a file not read here.
_WOULD_SHOW_PRUNING = re.compile(
    r"^@|^-(P|C|CC|dD|x[\w+-]*header|include-pch)$|(^|[,=])(-g(gdb)?3|--?coverage|--?save-temps|--?keep)\b"
    r"|-f(keep-|profile|test-coverage|no-eliminate-unused|directives-only|preprocessed|pch|modules|input-charset|plugin)"
)
# Pruning takes away the warnings in a library's headers, which these would turn into errors. Python's own
# flags bring the two exceptions on some distributions, and neither concerns those headers.
_FAILS_ON_WARNINGS = re.compile(
    r"-Werror(?!=(format-security|implicit-function-declaration)$)|-pedantic-errors|--promote_warnings|--diag_error"
)
# gcc passes these to the compiler proper only when it also preprocesses.
_NEEDS_ONE_RUN = re.compile(r"-Xpreprocessor|-Wp,(?!-[DU][^,]*(,-[DU][^,]*)*$)")


def can_be_pruned(arguments: list[str]) -> bool:
    """Whether this is a compile of C++ with torch's headers whose output cannot show that code was removed."""
    sources = source_files(arguments)
    is_cxx = len(sources) == 1 and not sources[0].endswith(".c") and os.path.isfile(sources[0])
    would_show = any(map(_WOULD_SHOW_PRUNING.search, arguments))
    return is_cxx and has_option(arguments, "-o") and uses_torch(arguments) and not would_show


def refuse_unsafe_flags(words: list[str]) -> None:
    """Unlike `can_be_pruned`, this gives the user a reason for the plain compile."""
    for word in words:
        if _FAILS_ON_WARNINGS.match(word) or _NEEDS_ONE_RUN.match(word):
            raise UnsupportedFlagError(f"it is compiled with {word}")

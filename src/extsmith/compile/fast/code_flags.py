"""Which of a compile's flags can change its code, and which rule the fast compile out."""

from __future__ import annotations

import re

from extsmith.compile.fast.settings import FlagError
from extsmith.compile.flags import take_option

_PREPROCESSOR_ONLY = ("-I", "-D", "-U", "-isystem", "-iquote", "-idirafter", "-include", "-imacros")
# Warnings and debug information. Every other flag is taken to matter.
_CHANGES_NO_CODE = re.compile(
    r"-(c|w|pipe|pedantic|W(?!a,).*|f(no-)?diagnostics-.*|fmessage-length=.*|fdebug-prefix-map=.*"
    r"|g(gdb)?\d?|g(dwarf|split-dwarf|z|line-tables-only).*)"
)
# Pruning takes away the warnings in a library's headers, which these would turn into errors. Python's own
# flags bring the two exceptions on some distributions, and neither concerns those headers.
_FAILS_ON_WARNINGS = re.compile(
    r"-Werror(?!=(format-security|implicit-function-declaration)$)|-pedantic-errors|--promote_warnings|--diag_error"
)
# gcc passes these to the compiler proper only when it also preprocesses.
_NEEDS_ONE_RUN = re.compile(r"-Xpreprocessor|-Wp,(?!-[DU][^,]*(,-[DU][^,]*)*$)")


def refuse_unsafe_flags(words: list[str]) -> None:
    for word in words:
        if _FAILS_ON_WARNINGS.match(word) or _NEEDS_ONE_RUN.match(word):
            raise FlagError(f"it is compiled with {word}")


def without_preprocessing(arguments: list[str], source: str) -> list[str]:
    """Less the source, the output and all that only the preprocessor reads."""
    rest, _ = take_option(arguments, (*_PREPROCESSOR_ONLY, "-o", "-x"))
    return [
        word
        for word in rest
        if word != source and not word.startswith((*_PREPROCESSOR_ONLY, "-Wp,", "-xc++"))
    ]


def code_flags(command: list[str]) -> list[str]:
    """Of a command that is already without preprocessing. The program stays first."""
    return [word for word in command if not _CHANGES_NO_CODE.fullmatch(word)]


def level_of(command: list[str]) -> str:
    return [word for word in ("-O0", *command) if word.startswith("-O")][-1]

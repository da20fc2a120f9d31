"""Finds the names that a compiler reported as undeclared."""

from __future__ import annotations

import re
from collections.abc import Iterable

from extsmith.mend.observed import CompilerError

_QUOTE = "[\"'‘’]"
_UNDECLARED = re.compile(
    rf"{_QUOTE}(?P<member>\w+)(?:{_QUOTE} is not a member of|{_QUOTE} in namespace) {_QUOTE}std{_QUOTE}"
    rf'|namespace "std" has no member "(?P<nvcc_member>\w+)"'
    rf"|no (?:member|type|template) named '(?P<clang_member>\w+)' in namespace 'std'"
    rf"|{_QUOTE}(?P<plain>\w+){_QUOTE} (?:was not declared|has not been declared|does not name a type)"
    rf"|(?=.*(?:incomplete type|undefined template)).*?{_QUOTE}(?:const |class |struct )*std::(?P<incomplete>\w+)"
    rf"|{_QUOTE}(?P<thrust>\w+)(?:{_QUOTE} is not a member of|{_QUOTE} in namespace) {_QUOTE}thrust{_QUOTE}"
    r'|namespace "thrust" has no member "(?P<nvcc_thrust>\w+)"'
    r'|identifier "(?P<nvcc_plain>\w+)" is undefined'
)


def undeclared_names(errors: Iterable[CompilerError]) -> set[tuple[str, str]]:
    """Pairs of a file and a name."""
    matches = ((error.file, _UNDECLARED.match(error.message)) for error in errors)
    return {(file, found[found.lastgroup]) for file, found in matches if found and found.lastgroup}

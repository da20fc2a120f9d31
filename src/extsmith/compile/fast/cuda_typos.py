"""Recognises the errors that pruning cannot have caused, so that no plain compile has to confirm them."""

from __future__ import annotations

import re

from extsmith.compile.diagnostics import Completed, failed_to_compile, without_colour
from extsmith.compile.fast.pruning.libraries import libraries_of
from extsmith.compile.fast.pruning.removed_names import may_be_pruned_away
from extsmith.compile.fast.settings import FastSettings
from extsmith.compile.fast.user_code import UserCode

# As cudafe++ and cicc word them. A declaration that is missing shows as an unknown name before any syntax error.
_ERROR = re.compile(
    r"(?m)^(?P<file>\S.*?)\((?P<line>\d+)\): (?:catastrophic )?error(?: #\S+)?: (?P<message>.*)"
)
_SYNTAX = re.compile(r'expected a "[;(){}\]]"|unrecognized token|missing closing quote')
_UNKNOWN_NAME = re.compile(
    r'identifier "(\w+)" is undefined|(?:.* has no member|the global scope has no) "(\w+)"'
)
_REJECTED_BY_PTXAS = re.compile(
    rb"(?m)^ptxas .*error +: .*(uses too much|requires \.target|not supported on \.target)"
)


def _first_error(done: Completed) -> re.Match[str] | None:
    return _ERROR.search(without_colour(done.stderr.decode("latin-1"))) if failed_to_compile(done) else None


def _unknown_name(message: str) -> str | None:
    found = _UNKNOWN_NAME.fullmatch(message)
    return found[1] or found[2] if found else None


def is_typo_in_a_body(done: Completed, code: UserCode, compiled: str) -> bool:
    """For a compile without the host code, so an unknown name must be nowhere in what `compiled` lacks."""
    if not (error := _first_error(done)) or not code.is_in_a_body(error["file"], int(error["line"])):
        return False
    if name := _unknown_name(error["message"]):
        return code.preprocessed.text.count(name) == compiled.count(name)
    return bool(_SYNTAX.fullmatch(error["message"]))


def is_typo(done: Completed, whole: str, settings: FastSettings, kind: str) -> bool:
    """For a compile of `whole` after pruning."""
    if failed_to_compile(done) and _REJECTED_BY_PTXAS.search(done.stderr):
        return True
    if not (error := _first_error(done)) or libraries_of(settings.torch).name_of(error["file"]):
        return False
    if name := _unknown_name(error["message"]):
        return not may_be_pruned_away(name, whole, settings, kind)
    return bool(_SYNTAX.fullmatch(error["message"]))

"""Recognises the errors of gcc and clang that pruning cannot have caused, so that a JIT load raises early."""

from __future__ import annotations

import os
import re

from extsmith.compile.diagnostics import Completed, without_colour
from extsmith.compile.events import rejections_folder
from extsmith.compile.fast.preprocessor import Preprocessed
from extsmith.compile.fast.pruning.libraries import libraries_of
from extsmith.compile.fast.pruning.removed_names import may_be_pruned_away
from extsmith.compile.fast.settings import INTERACTIVE_VARIABLE, FastSettings

_QUOTE = re.compile(rb"\xe2\x80[\x98\x99]")  # as gcc writes it in UTF-8
_FIRST_ERROR = re.compile(r"(?m)^(\S.*?):\d+:\d+: (?:fatal )?error: (.*)")
_MISSING_PUNCTUATION = re.compile(r"expected '[;,)\]}]'|expected initializer before")
# In the words of gcc and clang. One group is the name.
_UNKNOWN_NAME = re.compile(
    r"'(\w+)' (?:was not declared|has not been declared|is not a member of|does not name a type|in namespace)"
    r"|(?:no member named|use of undeclared identifier|unknown type name) '(\w+)'"
)


class SourceError(Exception):
    """The plain compile would fail too."""

    def __init__(self, done: Completed) -> None:
        self.done = done


def wants_early_errors() -> bool:
    """A build, and a load that is being mended, get the plain compile's messages, which also show macros."""
    return INTERACTIVE_VARIABLE in os.environ and not rejections_folder()


def raise_if_typo(done: Completed, preprocessed: Preprocessed, settings: FastSettings) -> None:
    """If the first error is in the user's code, and is missing punctuation or a name that pruning did not remove."""
    error = _FIRST_ERROR.search(without_colour(_QUOTE.sub(b"'", done.stderr).decode("latin-1")))
    if not wants_early_errors() or not error or libraries_of(settings.torch).name_of(error[1]):
        return
    if unknown := _UNKNOWN_NAME.search(error[2]):
        is_typo = not may_be_pruned_away(unknown[1] or unknown[2], preprocessed.text, settings, "host")
    else:
        is_typo = bool(_MISSING_PUNCTUATION.match(error[2]))
    if is_typo:
        done.stderr = preprocessed.messages + done.stderr
        raise SourceError(done)

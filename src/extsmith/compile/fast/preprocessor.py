"""A preprocessor's command line, taken apart."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from typing import NamedTuple

from extsmith.compile.depfile import Headers
from extsmith.compile.fast import preprocessed
from extsmith.compile.fast.settings import ShortcutError

_SEARCH_OPTIONS = ("-iquote", "-I", "-isystem", "-idirafter")
_SEARCH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")
_WITH_A_VALUE = (*_SEARCH_OPTIONS, "-D", "-U", "-include", "-x")
_DEFINITION = re.compile(r"^#define ([\w$]+).*", re.MULTILINE)


class Opening(NamedTuple):
    """Where a preamble's text stands in a file's."""

    digest: str
    start: int
    end: int


class Preprocessed(NamedTuple):
    text: str
    headers: Headers
    messages: bytes
    opening: Opening | None = None


class Preprocessor(NamedTuple):
    program: str
    options: list[tuple[str, ...]]  # each with its value, if it takes one. Neither the source nor -E nor -o
    variables: Mapping[str, str]
    scratch: str

    @classmethod
    def of(cls, command: list[str], source: str, variables: Mapping[str, str], scratch: str) -> Preprocessor:
        options: list[tuple[str, ...]] = []
        words = iter(command[1:])
        for word in words:
            joined = next((name for name in _WITH_A_VALUE if word.startswith(name)), None)
            if word == "-o":
                next(words, None)
            elif word in _WITH_A_VALUE:
                options.append((word, next(words, "")))
            elif joined:
                options.append((joined, word[len(joined) :]))
            elif word not in (source, "-E", "-c", "-S"):
                options.append((word,))
        return cls(command[0], options, variables, scratch)

    def words(self) -> list[str]:
        return [word for option in self.options for word in option]

    def values(self, *names: str) -> list[str]:
        return [option[1] for option in self.options if option[0] in names]

    def without(self, *names: str) -> Preprocessor:
        return self._replace(options=[option for option in self.options if option[0] not in names])

    def searched(self) -> list[str]:
        """The folders that are given, without the compiler's own."""
        listed = [self.variables[name] for name in _SEARCH_VARIABLES if self.variables.get(name)]
        return [*self.values(*_SEARCH_OPTIONS), *(each or "." for text in listed for each in text.split(":"))]

    def run(self, source: str, *first: str) -> tuple[str, bytes]:
        """The text and the warnings."""
        handle, output = tempfile.mkstemp(".ii", dir=self.scratch)
        os.close(handle)
        command = [self.program, *first, *self.words(), "-E", source, "-o", output]
        done = subprocess.run(command, env=self.variables, stderr=subprocess.PIPE)
        if done.returncode:
            raise ShortcutError("it did not preprocess")
        text = preprocessed.read(output)
        os.unlink(output)
        return text, done.stderr

    def macros_after(self, source: str, *first: str) -> dict[str, str]:
        """Each name's #define line."""
        return {found[1]: found[0] for found in _DEFINITION.finditer(self.run(source, "-dM", *first)[0])}

    def macros_at_start(self) -> dict[str, str]:
        return self.without("-include").macros_after(os.devnull, "-x", "c++")

"""One file's compile, as the shortcuts see it."""

from __future__ import annotations

from typing import NamedTuple

from extsmith.compile.fast.settings import FastSettings
from extsmith.compile.flags import sources_of, take_option


class FastCompileInput(NamedTuple):
    compiler: str
    arguments: list[str]
    scratch: str
    settings: FastSettings
    alone: bool = False  # with no companion or core

    @property
    def source(self) -> str:
        return sources_of(self.arguments)[0]

    @property
    def output(self) -> str:
        return take_option(self.arguments, ("-o",))[1][-1]

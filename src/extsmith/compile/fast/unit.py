"""One file's compile, as the shortcuts see it."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from extsmith.compile.fast.settings import FastSettings
from extsmith.compile.flags import host_flags_of, sources_of, take_option

_SYSTEM_FOLDERS = ("/usr/include", "/usr/local/include")


class Unit(NamedTuple):
    compiler: str
    arguments: list[str]
    scratch: str
    settings: FastSettings
    alone: bool = False  # with no companion or core, for the audit

    @property
    def source(self) -> str:
        return sources_of(self.arguments)[0]

    def with_users_folders(self) -> Unit:
        """Projects name what they vendor with -isystem, and such headers may register things as they load."""
        flags = host_flags_of(self.arguments)
        given = take_option(flags, ("-isystem", "--system-include"))[1]
        given += [word.removeprefix("-isystem") for word in flags if re.match("-isystem[^=]", word)]
        known = tuple(
            os.path.realpath(each) + "/" for each in (*self.settings.library_folders, *_SYSTEM_FOLDERS)
        )
        own = [each for each in given if not (os.path.realpath(each) + "/").startswith(known)]
        # gcc spells a system header's path as given, or resolved where that is shorter.
        spellings = (form for each in own for form in (each.rstrip("/"), os.path.realpath(each)))
        return self._replace(settings=self.settings._replace(users_folders=tuple(spellings)))

    @property
    def output(self) -> str:
        return take_option(self.arguments, ("-o",))[1][-1]

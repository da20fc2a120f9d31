"""A compile's request that something be prebuilt in the background. It stays in the cache until that is done."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from extsmith.compile.fast.host_command import HostCommand
from extsmith.compile.fast.preprocessor import Preprocessor
from extsmith.compile.fast.settings import REQUEST_PREFIX, FastSettings
from extsmith.guest.inputs import COMPILER_VARIABLES
from extsmith.system.files import read_json, write_json


class PrepareRequest(NamedTuple):
    kind: str  # "prefix", "lines", "pch", or the kind of pass that wants an inline object
    stem: str
    host_command: HostCommand
    settings: FastSettings
    includes: Sequence[str] = ()  # of a prefix

    def write(self) -> None:
        cpp, *commands = self.host_command
        # Other variables may hold secrets.
        variables = {
            name: cpp.variables[name] for name in (*COMPILER_VARIABLES, "PATH") if name in cpp.variables
        }
        document = self._asdict() | {"host_command": [cpp._replace(variables=variables), *commands]}
        path = Path(self.settings.folder, f"{REQUEST_PREFIX}{os.path.basename(self.stem)}")
        with suppress(OSError):
            if not path.exists():
                write_json(path, document)

    @classmethod
    def read(cls, path: Path, scratch: str) -> PrepareRequest:
        document = read_json(path) or {}
        (program, options, variables, _), *commands = document["host_command"]
        own = {name: value for name, value in os.environ.items() if name not in COMPILER_VARIABLES}
        cpp = Preprocessor(program, options, own | variables | {"TMPDIR": scratch}, scratch)
        settings = FastSettings(*document["settings"])
        return cls(
            document["kind"], document["stem"], HostCommand(cpp, *commands), settings, document["includes"]
        )

"""The process that fulfils one request of requests.py. jit/background.py starts it, and may kill it at any time."""

from __future__ import annotations

import fcntl
import os
import sys
import tempfile
from pathlib import Path

from extsmith.compile.fast.host_cache import prepare_line_places
from extsmith.compile.fast.inline_object import prepare_inline_object
from extsmith.compile.fast.pch import prepare_pch
from extsmith.compile.fast.prefix_cache import prepare_prefix
from extsmith.compile.fast.requests import PrepareRequest
from extsmith.compile.fast.settings import PREPARE_VARIABLE
from extsmith.system.files import is_abandoned, partial_prefix, remove

_NICENESS = 5  # at the lowest priority it would never finish on a busy machine, which gains most


def _fulfil(request: PrepareRequest) -> None:
    kind, stem, host_command, settings, includes = request
    if kind == "prefix":
        os.environ[PREPARE_VARIABLE] = "1"
        prepare_prefix(host_command.cpp, includes, settings)
    elif kind == "lines":
        prepare_line_places(host_command, Path(stem), settings)
    else:
        with open(f"{stem}.uses", "a") as uses:
            fcntl.flock(uses, fcntl.LOCK_EX)
            if kind == "pch":
                prepare_pch(host_command, stem, settings, in_background=True)
            else:
                prepare_inline_object(host_command, stem, settings, kind)
            uses.truncate(0)


def main() -> None:
    """The argument is the request's file."""
    path = Path(sys.argv[1])
    os.nice(_NICENESS)
    try:
        for leftover in filter(is_abandoned, path.parent.iterdir()):
            remove(leftover)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=partial_prefix()) as scratch:
            os.chdir(scratch)  # the compile's own folder is temporary
            _fulfil(PrepareRequest.read(path, scratch))
    finally:
        path.unlink()

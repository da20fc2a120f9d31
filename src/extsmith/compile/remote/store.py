"""Gets and puts entries of the remote cache, through sccache.

sccache keys a compile on its preprocessed text, which holds this machine's paths and takes seconds to make. So it
is given a dummy compiler whose only input is extsmith's own key, and whose output is the entry.
"""

from __future__ import annotations

import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from extsmith.compile.remote.link import CACHE, Link

WRAPPER_NAME = "store/gcc"  # in a folder of its own, since the parent folder goes on PATH
# sccache hashes this text into every key, so changing it invalidates every remote cache.
WRAPPER = """#!/bin/sh
case " $* " in
*" -E "*) printf 'compiler_id=gcc\\ncompiler_version="extsmith 1"\\n' ;;
*) test -f given && exec cat given >entry.o ;;
esac
"""


def _exchange(link: Link, key: str, given: bytes | None) -> bytes | None:
    if not link.is_up(CACHE):
        return None
    with tempfile.TemporaryDirectory(dir=link.folder) as scratch:
        Path(scratch, "entry.c").touch()
        variables = link.client_variables(CACHE)
        if given is not None:
            Path(scratch, "given").write_bytes(given)
            variables["SCCACHE_RECACHE"] = "1"
        wrapper = os.path.join(link.programs, WRAPPER_NAME)
        command = [link.sccache, wrapper, f"--entry={key}", "-c", "entry.c", "-o", "entry.o"]
        try:
            done = subprocess.run(
                command, cwd=scratch, env=variables, capture_output=True, timeout=link.cache_seconds
            )
        except subprocess.TimeoutExpired:
            link.give_up(CACHE, f"it gave no answer in {link.cache_seconds:g} s")
            return None
        return None if done.returncode else Path(scratch, "entry.o").read_bytes()


class SharedStore(NamedTuple):
    link: Link
    identity: None = None

    def get(self, key: str) -> bytes | None:
        return _exchange(self.link, key, None)

    def put(self, key: str, content: bytes) -> None:
        if not self.link.read_only:
            _exchange(self.link, key, content)


def shared_store(link: Link) -> SharedStore | None:
    return SharedStore(link) if link.is_up(CACHE) else None

"""Empty stub libraries for torch's two huge libraries, whose symbol tables take the linker half a second to read.

A shared library may leave symbols undefined, and torch's have no versions. So all that the link takes from
these libraries is their names, which the stubs also have.
"""

from __future__ import annotations

import os
import platform
from contextlib import suppress
from pathlib import Path

from extsmith.guest.manifest import write_manifest
from extsmith.system.cache import Cache
from extsmith.system.files import replacing
from extsmith.system.processes import ask

STUBBED = ("torch_cpu", "torch_cuda")


class _StubLinkError(Exception):
    pass


def make_stubs(cache: Cache, variables: dict[str, str]) -> Path | None:
    """Returns their folder, or None if this toolchain cannot make or use them."""
    folder = cache.use("jit", f"stubs-{platform.machine()}")
    with cache.writing(folder):
        if not cache.is_whole(folder):
            with suppress(_StubLinkError), replacing(folder) as partial:
                partial.mkdir()
                for name in STUBBED:
                    _make(partial / f"lib{name}.so", variables)
                write_manifest(partial)
    return folder if cache.is_whole(folder) else None


def _make(stub: Path, variables: dict[str, str]) -> None:
    command = [variables["CC"], "-shared", "-nostdlib", "-x", "c", os.devnull, f"-Wl,-soname,{stub.name}"]
    if not ask([*command, *kept([]), "-o", stub], variables={**os.environ, **variables}).ok:
        raise _StubLinkError


def kept(files: list[str]) -> list[str]:
    """The flags that link with these files although they define nothing."""
    return ["-Wl,--push-state,--no-as-needed", *files, "-Wl,--pop-state"]

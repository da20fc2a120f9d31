"""Lets a module that binds classes be loaded again after an edit.

pybind11 registers a class once in a process, unless it is module-local. No flag makes that the default, so a
reload is compiled against a copy of torch's pybind11 in which it is.
"""

from __future__ import annotations

import shutil
from pathlib import Path

from extsmith.guest.jit.entries import key_of
from extsmith.guest.manifest import write_manifest
from extsmith.jit.context import JitContext
from extsmith.system.files import replacing

# The symbol prefix of py::class_<T>'s members. pybind11 takes the address of one, so it is always emitted.
_BOUND_CLASS_PREFIX = b"_ZN8pybind116class_I"


def binds_classes(object_file: Path) -> bool:
    """Reads an object file, since the library may be stripped."""
    return _BOUND_CLASS_PREFIX in object_file.read_bytes()


def headers_with_local_types(context: JitContext) -> Path | None:
    """Returns an include folder, or None if this torch does not bundle pybind11."""
    original = Path(context.request.torch_root, "include", "pybind11")
    if not original.is_dir():
        return None
    folder = context.cache.use("jit", f"pybind11-{key_of(context.installs)}")
    with context.cache.writing(folder):
        if not context.cache.is_whole(folder):
            with replacing(folder) as partial:
                shutil.copytree(original, partial / "pybind11", copy_function=shutil.copyfile)
                header = partial / "pybind11" / "attr.h"
                header.write_bytes(header.read_bytes().replace(b"module_local(false)", b"module_local(true)"))
                write_manifest(partial)
    return folder

"""Tells the headers of torch, pybind11, Python, the standard library and CUDA from everyone else's."""

from __future__ import annotations

import os
import re
from functools import cache

from extsmith.compile.fast.pruning.library_names import LIBRARIES, TORCH_FOLDERS


@cache
def _pattern(names: str) -> re.Pattern[str]:
    return re.compile("|".join(name + ".+" * name.endswith("/") for name in names.split()))


@cache
def _libraries_around(folder: str) -> tuple[tuple[str, str], ...]:
    """Each library that is installed in this folder or above it, and where."""
    here = tuple(
        (name, os.path.join(folder, ""))
        for name, library in LIBRARIES.items()
        if any(os.path.isfile(os.path.join(folder, marker)) for marker in library.markers)
    )
    parent = os.path.dirname(folder)
    return here + (_libraries_around(parent) if parent != folder else ())


class LibraryHeaders:
    def __init__(self, torch: str) -> None:
        # Resolved one by one, since conda's torch has links to them.
        self._torch_folders = {
            os.path.realpath(f"{torch}/include/{name}") + "/": name for name in TORCH_FOLDERS
        }
        self._real = cache(os.path.realpath)
        self.name_of = cache(self._name_of)

    def _name_of(self, path: str) -> str | None:
        """A name that is the same wherever the library is installed. None for anyone else's header.

        `path` is spelt as in preprocessed text.
        """
        folder, name = os.path.split(os.fsdecode(path.encode("latin-1")))
        folder = self._real(folder)
        real = f"{folder}/{name}"
        for root, part in self._torch_folders.items():
            if real.startswith(root):
                return f"torch:{part}/{real[len(root) :]}"
        for library, root in _libraries_around(folder):
            if _pattern(LIBRARIES[library].names).fullmatch(real, len(root)):
                return f"{library}:{real[len(root) :]}"
        return None


libraries_of = cache(LibraryHeaders)

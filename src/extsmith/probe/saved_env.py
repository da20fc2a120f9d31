"""Removes the variables that an earlier `extsmith env` exported, since they may be for another torch."""

from __future__ import annotations

import os
import re
from collections.abc import MutableMapping

# Matches by name, because the folder may have been removed from the cache.
_WRAPPER_PATH = re.compile(r"/v\d+/kits/[0-9a-f]{16,}(/|$)")
_ADDED_TO_LISTS = {
    "PATH": _WRAPPER_PATH,
    "CMAKE_PREFIX_PATH": re.compile(rf"{_WRAPPER_PATH.pattern}|/torch/share/cmake$"),
}
_SET_WITH_NVCC = ("FORCE_CUDA", "CUDAARCHS")


def forget_earlier_wrappers(variables: MutableMapping[str, str]) -> None:
    """Keeps the GPU architectures and the number of jobs, which the user chose."""
    if not any(_WRAPPER_PATH.search(entry) for entry in variables.get("PATH", "").split(os.pathsep)):
        return
    if _WRAPPER_PATH.search(variables.get("CUDACXX", "")):
        for name in _SET_WITH_NVCC:
            if variables.get(name) != "0":
                variables.pop(name, None)
    for name, value in list(variables.items()):
        if name in _ADDED_TO_LISTS:
            entries = (entry for entry in value.split(os.pathsep) if not _ADDED_TO_LISTS[name].search(entry))
            variables[name] = os.pathsep.join(entries)
            if not variables[name]:
                del variables[name]
        elif value.startswith("/") and os.pathsep not in value and _WRAPPER_PATH.search(value):
            del variables[name]

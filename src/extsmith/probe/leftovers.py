"""Takes what an earlier `extsmith env` exported out of the variables, since it may be for another torch."""

from __future__ import annotations

import os
import re
from collections.abc import MutableMapping

# By its name, because the kit itself may have been cleared from the cache since.
_IN_A_KIT = re.compile(r"/v\d+/kits/[0-9a-f]{16,}(/|$)")
_ADDED_TO_LISTS = {
    "PATH": _IN_A_KIT,
    "CMAKE_PREFIX_PATH": re.compile(rf"{_IN_A_KIT.pattern}|/torch/share/cmake$"),
}
_SET_WITH_NVCC = ("FORCE_CUDA", "CUDAARCHS")


def forget_earlier_wrappers(variables: MutableMapping[str, str]) -> None:
    """The architectures and the number of jobs stay, as the user's wishes."""
    if not any(_IN_A_KIT.search(entry) for entry in variables.get("PATH", "").split(os.pathsep)):
        return
    if _IN_A_KIT.search(variables.get("CUDACXX", "")):
        for name in _SET_WITH_NVCC:
            if variables.get(name) != "0":
                variables.pop(name, None)
    for name, value in list(variables.items()):
        if name in _ADDED_TO_LISTS:
            entries = (entry for entry in value.split(os.pathsep) if not _ADDED_TO_LISTS[name].search(entry))
            variables[name] = os.pathsep.join(entries)
            if not variables[name]:
                del variables[name]
        elif value.startswith("/") and os.pathsep not in value and _IN_A_KIT.search(value):
            del variables[name]

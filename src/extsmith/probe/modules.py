"""Asks Lmod or the Tcl environment modules which compilers and toolkits they offer. Nothing is loaded."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass

from extsmith.knowledge.files import table
from extsmith.model.version import Version, version
from extsmith.system.processes import ask


@dataclass(frozen=True)
class Module:
    name: str  # "GCC/11.3.0"
    tool: str  # "gcc", "nvcc", "hipcc" or "cmake"
    version: Version
    loaded: bool = False


def _command() -> str | None:
    """`module` is a shell function around this program."""
    home = os.environ.get("MODULESHOME")
    named = [os.environ.get("LMOD_CMD"), os.environ.get("MODULES_CMD"), home and f"{home}/bin/modulecmd"]
    return next(filter(None, map(shutil.which, filter(None, [*named, "modulecmd"]))), None)


def _module(name: str, *, loaded: bool) -> Module | None:
    known = table("modules")
    for tool, pattern in known["names"].items():
        if found := re.fullmatch(
            known["categories"] + pattern + known["ending"], name, re.IGNORECASE | re.ASCII
        ):
            return Module(name, tool, version(found[1]), loaded)
    return None


def probe_modules() -> list[Module]:
    """Newest first. This is slow on a large cluster, so call it only when the result can help."""
    command = _command() if os.environ.get("MODULEPATH") else None
    if not command:
        return []
    plain = {"LMOD_REDIRECT": "no", "LMOD_PAGER": "none", "MODULES_PAGER": "", "MODULES_COLOR": "never"}
    listing = ask([command, "sh", "-t", "avail"], variables=os.environ | plain).errors
    # A name may be followed by marks: (default), (@alias), <L>.
    offered = re.findall(r"^([\w.+/-]+)(?:[( \t].*)?$", listing, re.MULTILINE)
    loaded = os.environ.get("LOADEDMODULES", "").split(":")
    modules = (_module(name, loaded=name in loaded) for name in dict.fromkeys([*offered, *loaded]))
    return sorted(filter(None, modules), key=lambda module: module.version, reverse=True)

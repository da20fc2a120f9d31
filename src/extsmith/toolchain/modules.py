"""Finds the environment modules that would spare a download, or let a blocked build go ahead."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path

from extsmith.model.cause import Fix
from extsmith.model.environment import Compiler, Hip, Program, Toolkit
from extsmith.model.errors import BlockedError
from extsmith.model.toolchain import Toolchain
from extsmith.probe.modules import Module
from extsmith.toolchain.choose import Chooser

_ORIGIN = "module"


def _as_if_loaded(chooser: Chooser, modules: list[Module]) -> Chooser:
    """Each module's tool is taken to be what its name says, and has that name for a path."""

    def of(tool: str) -> list[tuple[tuple[int, ...], Path]]:
        return [(each.version, Path(each.name)) for each in modules if each.tool == tool and not each.loaded]

    machine = chooser.machine
    compilers = (Compiler(name="gcc", version=v, path=path, origin=_ORIGIN) for v, path in of("gcc"))
    toolkits = (Toolkit(version=v, path=path, origin=_ORIGIN) for v, path in of("nvcc"))
    hips = (Hip(version=v, path=path, origin=_ORIGIN) for v, path in of("hipcc"))
    tools = (Program(name="cmake", version=v, path=path, origin=_ORIGIN) for v, path in of("cmake"))
    machine = replace(
        machine,
        compilers=(*machine.compilers, *compilers),
        toolkits=(*machine.toolkits, *toolkits),
        hips=(*machine.hips, *hips),
        tools=(*machine.tools, *tools),
    )
    return replace(chooser, machine=machine)


def module_fix(chooser: Chooser, modules: list[Module], rival: Toolchain | None = None) -> Fix | None:
    """None unless the chooser would prefer a module's tool to all that it has, and download less than for `rival`."""
    try:
        best = _as_if_loaded(chooser, modules).ranked()[0]
    except BlockedError:
        return None
    programs = [program for program in best.programs if program.origin == _ORIGIN]
    if not programs or (rival and len(best.downloads) >= len(rival.downloads)):
        return None
    in_place = {module.tool: module.name for module in modules if module.loaded}
    commands, new = [], []
    for program in programs:
        name, old = str(program.path), in_place.get(program.name)
        if old and old.rpartition("/")[0] == name.rpartition("/")[0]:  # Tcl modules refuse two versions
            commands.append(shlex.join(["module", "swap", old, name]))
        else:
            new.append(name)
    commands += [shlex.join(["module", "load", *new])] if new else []
    return Fix(f"Environment modules here offer {' and '.join(map(str, programs))}", tuple(commands))

"""Finds the environment modules that would avoid a download or fix a blocked build."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from extsmith.model.cause import Fix
from extsmith.model.environment import Compiler, Hip, Program, Toolkit
from extsmith.model.errors import BlockedError
from extsmith.model.toolchain import Toolchain
from extsmith.probe.modules import Module
from extsmith.toolchain.choose import Chooser

_P = TypeVar("_P", bound=Program)
_ORIGIN = "module"


def _as_if_loaded(chooser: Chooser, modules: list[Module]) -> Chooser:
    """Adds each module's tool to the machine, with the module's name as its path."""

    def offered(tool: str, kind: type[_P]) -> tuple[_P, ...]:
        return tuple(
            kind(name=tool, version=module.version, path=Path(module.name), origin=_ORIGIN)
            for module in modules
            if module.tool == tool and not module.loaded
        )

    machine = chooser.machine
    machine = replace(
        machine,
        compilers=machine.compilers + offered("gcc", Compiler),
        toolkits=machine.toolkits + offered("nvcc", Toolkit),
        hips=machine.hips + offered("hipcc", Hip),
        tools=machine.tools + offered("cmake", Program),
    )
    return replace(chooser, machine=machine)


def module_fix(chooser: Chooser, modules: list[Module], current: Toolchain | None = None) -> Fix | None:
    """None unless a module's tool would be chosen, and would need fewer downloads than `current`."""
    try:
        best = _as_if_loaded(chooser, modules).ranked()[0]
    except BlockedError:
        return None
    programs = [program for program in best.programs if program.origin == _ORIGIN]
    if not programs or (current and len(best.downloads) >= len(current.downloads)):
        return None
    loaded = {module.tool: module.name for module in modules if module.loaded}
    commands, new = [], []
    for program in programs:
        name, old = str(program.path), loaded.get(program.name)
        if old and old.rpartition("/")[0] == name.rpartition("/")[0]:  # Tcl modules refuse two versions
            commands.append(shlex.join(["module", "swap", old, name]))
        else:
            new.append(name)
    commands += [shlex.join(["module", "load", *new])] if new else []
    return Fix(f"Environment modules here offer {' and '.join(map(str, programs))}", tuple(commands))

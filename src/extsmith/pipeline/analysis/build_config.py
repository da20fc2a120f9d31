"""Describes the build that `install` would run on a machine, for static analysis."""

from __future__ import annotations

import glob
import os
from collections.abc import Mapping
from pathlib import Path

from extsmith.cxx.arguments import include_folders, shell_words
from extsmith.diagnose.machine import RequestedTargets, unknown_target
from extsmith.knowledge.files import table
from extsmith.model.environment import Environment
from extsmith.model.errors import UsageError
from extsmith.model.source_scan import BuildConfig
from extsmith.model.spec import ConfigSettings
from extsmith.model.toolchain import Toolchain
from extsmith.model.version import Version
from extsmith.system.settings import Settings

_SYSTEM_HEADERS = (
    "/usr/include",
    "/usr/local/include",
    "/usr/include/*-linux-*",
    "/usr/lib/gcc/*/*/include",
    "/opt/rocm/include",
)
_PATH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH")


def _header_dirs(machine: Environment, variables: Mapping[str, str]) -> tuple[Path, ...] | None:
    torch, python = machine.torch, machine.python
    if machine.system != "linux" or not torch or not torch.root:
        return None
    folders: list[Path | None] = [
        Path(folder) for pattern in _SYSTEM_HEADERS for folder in glob.glob(pattern)
    ]
    folders += [
        Path(folder)
        for name in _PATH_VARIABLES
        for folder in variables.get(name, "").split(os.pathsep)
        if folder
    ]
    flags = " ".join(variables.get(name, "") for name in ("CFLAGS", "CXXFLAGS", "CPPFLAGS"))
    folders += map(Path, filter(os.path.isabs, include_folders(shell_words(flags), nvcc=False)))
    prefixes = [
        python.prefix,
        python.base_prefix,
        *(compiler.path.parent.parent for compiler in machine.compilers[:1] if compiler.path),
    ]
    folders += [prefix / "include" for prefix in prefixes if prefix]
    folders += [torch.root / "include", torch.root / "include/torch/csrc/api/include", python.include_dir]
    folders += [*torch.cuda_include_dirs, *(toolkit.include_dir for toolkit in machine.toolkits)]
    folders += [hip.include_dir for hip in machine.hips]
    return tuple(dict.fromkeys(filter(None, folders)))


def _cuda(machine: Environment) -> Version | None:
    """The version of an installed toolkit that torch accepts, or else torch's own, which would be downloaded."""
    wanted = machine.torch.cuda if machine.torch else None
    versions = [
        toolkit.version[:2] for toolkit in machine.toolkits if toolkit.version and not toolkit.problem
    ]
    return wanted and next((version for version in versions if version[0] == wanted[0]), wanted[:2])


def refuse_unknown_archs(machine: Environment, settings: Settings) -> None:
    asked = RequestedTargets("--arch", settings.arch, settings.gfx)
    if settings.arch_demanded and (cause := unknown_target(asked, machine)):
        raise UsageError(cause.summary, cause.fixes[0].summary, code=cause.code)


def build_config_for(
    machine: Environment,
    settings: Settings,
    config_settings: ConfigSettings,
    variables: Mapping[str, str],
    toolchain: Toolchain | None = None,
) -> BuildConfig:
    assert machine.torch
    switches = table("variables")["cpu_only"].items()
    cpu_only = settings.cpu_only or any(variables.get(name) == value for name, value in switches)
    chosen = toolchain.toolkit.version if toolchain and toolchain.toolkit else None
    return BuildConfig(
        torch=machine.torch,
        system=machine.system or "linux",
        processor=machine.processor,
        python=machine.python.version,
        cuda=chosen if toolchain else None if cpu_only else _cuda(machine),
        archs=settings.arch or tuple(sorted({gpu.arch for gpu in machine.gpus if gpu.arch})),
        variables=variables,
        config_settings=config_settings,
        header_dirs=_header_dirs(machine, variables),
    )

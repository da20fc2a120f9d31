"""Decides whether a component has to be built again."""

from __future__ import annotations

import os
from pathlib import Path

from extsmith.commands.setup.record import Record
from extsmith.commands.setup.repository import contains, pattern
from extsmith.fetch.folders import is_environment, top_of
from extsmith.model.environment import Environment
from extsmith.model.setup import Component
from extsmith.project.reader import read_project
from extsmith.system.files import digest_of, file_digest, read_json
from extsmith.system.settings import Settings


def key_of(component: Component, machine: Environment) -> str:
    """What is built inside the repository serves only the environment that it was last built for."""
    return f"{component.method} {component.path} {machine.python.prefix if component.method == 'install' else ''}"


def inputs_digest(record: Record, component: Component, machine: Environment, settings: Settings) -> str:
    folder = record.root / component.path
    is_input, files = pattern("files", "build_inputs").fullmatch, {}
    # A compile script may name any file in the repository.
    for current, children, names in os.walk(record.root if component.method == "script" else top_of(folder)):
        children[:] = [
            name
            for name in children
            if not any(pattern("folders", kind).fullmatch(name) for kind in ("generated", "copies"))
            and not is_environment(os.path.join(current, name))
        ]
        is_copied = component.method == "install" and contains(str(folder), current)
        for path in (
            folder / current / name
            for name in names
            if is_input(name) or (is_copied and name.endswith(".py"))
        ):
            if path.is_file():
                files[os.path.relpath(path, folder)] = file_digest(path)
    read = (*read_project(folder, with_includes=False).variables, "CFLAGS", "CXXFLAGS", "LDFLAGS")
    variables = {name: settings.environ.get(name) for name in read if name not in ("PATH", "MAX_JOBS")}
    targets = (settings.cpu_only, settings.named_gpus or [gpu.arch or gpu.gfx for gpu in machine.gpus])
    options = (component.config_settings, component.variables, component.extras)
    return digest_of([folder, files, variables, targets, options, str(machine.torch), machine.python.prefix])


def installed_from(folder: Path, machine: Environment) -> list[str]:
    """The names of the packages that were installed from this folder."""
    files = (file for site in machine.python.site_dirs for file in site.glob("*.dist-info/direct_url.json"))
    url = folder.as_uri()
    return [file.parent.name.partition("-")[0] for file in files if (read_json(file) or {}).get("url") == url]


def is_up_to_date(record: Record, component: Component, machine: Environment, settings: Settings) -> bool:
    folder, known = record.root / component.path, record.built.get(key_of(component, machine))
    if settings.rebuild or not known or not any(folder.glob("*")):
        return False
    if component.is_installed and not installed_from(folder, machine):
        return False
    libraries = (path for path in record.files if ".so" in path and contains(component.path, path))
    if component.compiles_in_repository and not all((record.root / path).exists() for path in libraries):
        return False
    return known == inputs_digest(record, component, machine, settings)

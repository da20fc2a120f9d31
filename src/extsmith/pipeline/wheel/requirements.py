"""Provides a build's requirements in its temporary layer.

As with `pip install --no-build-isolation`, an installed package is used as it is, whatever version the project
declares. The result runs with the installed version, and may not work if it was compiled against another.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extsmith.knowledge.files import table
from extsmith.model.version import find_version
from extsmith.pipeline.job import Job
from extsmith.pipeline.layer import Layer
from extsmith.probe.packages import Installed, applicable_requirements

_SYSTEM_TOOLS = ("ninja", "cmake")  # offline, the machine's own are used


class BuildRequirements(NamedTuple):
    declared: Sequence[str]  # by the project or its backend
    enforced: Sequence[str]  # by extsmith or a lock, even over an installed version


def is_packaging_tool(name: str) -> bool:
    return canonicalize_name(name) in table("build_inputs")["packaging"]


def provide_missing(layer: Layer, requirements: BuildRequirements) -> list[Requirement]:
    """Returns the requirements that stay unmet because another version is installed.

    Dependencies are followed here, one level at a time, because pip would replace an installed package for them.
    """
    job, installed = layer.job, layer.installed_below
    enforced, declared = _parse(job, requirements)
    waiting, seen = [*enforced, *declared], []
    while waiting := [wanted for wanted in installed.lacking(waiting) if wanted not in seen]:
        seen += waiting
        missing = [wanted for wanted in waiting if wanted in enforced or _must_fetch(wanted, installed)]
        _fetch(layer, missing, "--no-deps")
        available = layer.installed
        lines = [
            str(dependency)
            for wanted in waiting
            if (found := available.get(wanted.name))
            for dependency in applicable_requirements(found.requires or (), job.machine.python, wanted.extras)
        ]
        waiting = _parse(job, requirements._replace(declared=lines))[1]
    return layer.installed.lacking(wanted for wanted in seen if not wanted.url)


def provide_as_declared(layer: Layer, requirements: BuildRequirements) -> None:
    """Takes the versions that an isolated build would get."""
    enforced, declared = _parse(layer.job, requirements)
    _fetch(layer, [*enforced, *declared])


def hidden_packages(layer: Layer) -> list[str]:
    """Describes each installed package that the layer hides with another version, apart from packaging tools."""
    installed, pins = layer.installed_below, (pin.partition("==") for pin in layer.pins)
    return [
        f"{name} {version} instead of the installed {installed.version(name)}"
        for name, _, version in pins
        if installed.version(name) not in (None, version) and not is_packaging_tool(name)
    ]


def _parse(job: Job, requirements: BuildRequirements) -> tuple[list[Requirement], list[Requirement]]:
    """The enforced and the declared ones that apply. An exact enforced version overrides a declared one."""
    skipped = {"torch", *(_SYSTEM_TOOLS if job.pip.offline else ())}

    def parsed(lines: Iterable[str]) -> list[Requirement]:
        found = applicable_requirements(dict.fromkeys(lines), job.machine.python)
        return [requirement for requirement in found if canonicalize_name(requirement.name) not in skipped]

    enforced = parsed(requirements.enforced)
    skipped.update(canonicalize_name(pin.name) for pin in enforced if str(pin.specifier).startswith("=="))
    return enforced, parsed(requirements.declared)


def _must_fetch(requirement: Requirement, installed: Installed) -> bool:
    """A packaging tool that is too old is replaced: an old setuptools silently builds an empty UNKNOWN wheel."""
    if not (version := installed.version(requirement.name)):
        return True
    minimums = (clause.version for clause in requirement.specifier if clause.operator[0] not in "<!")
    is_too_old = any((find_version(version) or ()) < (find_version(minimum) or ()) for minimum in minimums)
    return is_too_old and is_packaging_tool(requirement.name)


def _fetch(layer: Layer, requirements: Iterable[Requirement], *options: str) -> None:
    if missing := layer.installed.lacking(requirements):
        files = layer.job.pip.process.configured.get("build-constraint", "").split()
        layer.provide(missing, "build requirements", *options, *(f"--constraint={file}" for file in files))

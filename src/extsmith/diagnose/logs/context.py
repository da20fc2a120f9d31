"""Combines the facts in a log with the facts of this machine."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any, TypeVar

from extsmith.diagnose.finding import DiagnosisContext
from extsmith.knowledge import versions
from extsmith.model.cause import Cause
from extsmith.model.environment import Environment
from extsmith.model.parsed_log import ParsedLog
from extsmith.model.version import below, dotted

_T = TypeVar("_T")


def _fill_missing(primary: _T, other: Any) -> _T:
    """A copy of `primary` whose unknown fields are taken from `other`."""
    known: Any = primary
    gaps = {
        field.name: getattr(other, field.name)
        for field in fields(known)
        if getattr(known, field.name) in (None, ())
    }
    filled: _T = replace(known, **gaps)
    return filled


def _merged(primary: Environment, other: Environment) -> Environment:
    torch = (
        _fill_missing(primary.torch, other.torch)
        if primary.torch and other.torch
        else primary.torch or other.torch
    )
    return replace(
        _fill_missing(primary, other), torch=torch, python=_fill_missing(primary.python, other.python)
    )


def make_context(
    reading: ParsedLog, here: Environment | None, built_here: bool, spec: str | None
) -> DiagnosisContext:
    environment = reading.environment
    if here and built_here:
        environment = _merged(here, environment)
    elif here and could_be_from(environment, here):
        environment = _merged(environment, here)
    build = reading.build
    torch = environment.torch
    if torch and torch.variant in ("cpu", "rocm"):
        build = replace(build, traits=build.traits | {"cpu-torch" if torch.variant == "cpu" else "rocm"})
    text = "" if built_here else reading.text
    return DiagnosisContext(environment, build, built_here, spec or build.spec, text=text)


def could_be_from(log: Environment, here: Environment) -> bool:
    pythons = {environment.python.version[:2] for environment in (log, here) if environment.python.version}
    return len(pythons) < 2 and log.system in (None, here.system)


def caveats(
    context: DiagnosisContext, reading: ParsedLog, here: Environment | None, causes: tuple[Cause, ...]
) -> tuple[str, ...]:
    notes = []
    newest = {
        "torch": (context.torch, versions.newest_known_torch()),
        "CUDA": (context.cuda, versions.cuda_releases()[-1].version),
    }
    for name, (used, last) in newest.items():
        if used and below(last, used):
            notes.append(
                f"{name} {dotted(used)} is newer than extsmith's tables, which end at {dotted(last)}"
            )
    if here and not context.built_here and not could_be_from(reading.environment, here):
        notes.append("the log is from another system or Python, so this machine's facts were not used")
    commands = [command for cause in causes[:1] for fix in cause.fixes for command in fix.commands]
    if not context.spec and any(" . " in f"{command} " and " install " in command for command in commands):
        notes.append("the log does not say what was installed, so replace . with its folder, name or git URL")
    return tuple(notes)

"""Compiles one file for the GPU targets planned for it, and takes back a change that makes it fail.

archs.py makes the plan for nvcc, and hip.py for hipcc.
"""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from subprocess import CompletedProcess
from typing import Generic, TypeVar

from extsmith.guest.hook import SETTINGS_VARIABLE

_T = TypeVar("_T")
Compile = Callable[[list[str]], CompletedProcess[bytes]]


@dataclass(frozen=True, kw_only=True)
class TargetPlan(Generic[_T]):
    tool: str
    arguments_for: Callable[[list[_T]], list[str]]
    asked: list[_T]  # by the project. Empty if it leaves the choice to the compiler
    asked_as: str | None = None  # a word for this machine's GPUs, where it is taken to mean the wanted ones
    unknown: list[_T] = field(default_factory=list)  # those of them that this compiler lacks
    kept: list[_T]
    added: dict[_T, list[_T]] = field(default_factory=dict)  # each with the kept ones that it replaces
    last_resort: list[_T] = field(default_factory=list)  # for a file that fails with the project's targets

    @property
    def usable(self) -> list[_T]:
        return [target for target in self.asked if target not in self.unknown]

    def with_added(self, added: Iterable[_T]) -> list[_T]:
        added = list(added)
        replaced = [old for new in added for old in self.added[new]]
        return [*(target for target in self.kept if target not in replaced), *added] or self.usable

    @property
    def first(self) -> list[_T]:
        return self.with_added(self.added)


def named_in_the_shell(variable: str) -> str:
    """Under `run` and `env` a list of targets is the user's wish. In an install a build script may have set it."""
    return "" if SETTINGS_VARIABLE in os.environ else os.environ.get(variable, "")


def failed_to_compile(done: CompletedProcess[bytes]) -> bool:
    """Not so if the compiler was killed, which other arguments would not cure."""
    return done.returncode > 0 and done.returncode - 128 not in (
        signal.SIGINT,
        signal.SIGKILL,
        signal.SIGTERM,
    )


def _names(targets: Iterable[object]) -> str:
    return ", ".join(dict.fromkeys(map(str, targets)))


def _request(plan: TargetPlan[_T]) -> str:
    return f"the project asks {plan.tool} for {plan.asked_as or _names(plan.asked) or 'no particular GPU'}"


def _change(plan: TargetPlan[_T], built: list[_T]) -> list[str]:
    if set(built) == set(plan.asked):
        return [f"{_request(plan)}; building {_names(built)}, for the wanted GPUs"] if plan.asked_as else []
    added = [target for target in built if target not in plan.asked]
    replaced = [old for new in added for old in plan.added[new]]
    unused = [target for target in plan.usable if target not in (*built, *replaced)]
    reasons = [f"this {plan.tool} has no {_names(plan.unknown)}"] if plan.unknown else []
    reasons += [f"no wanted GPU would run {_names(unused)}"] if unused else []
    reasons += [f"the wanted GPUs need {_names(added)}"] if added else []
    return [f"{_request(plan)}; building {_names(built)}, since {' and '.join(reasons)}"]


def compile_planned(
    plan: TargetPlan[_T], compile_: Compile, name: str
) -> tuple[CompletedProcess[bytes], list[str]]:
    """Also returns what to tell the user. `name` is the file's."""
    failures: dict[frozenset[_T], CompletedProcess[bytes]] = {}

    def attempt(targets: Sequence[_T]) -> CompletedProcess[bytes]:
        done = failures.get(frozenset(targets)) or compile_(plan.arguments_for(list(targets)))
        # When an object lacks a target, nvcc's device link only warns, and leaves that object's kernels out.
        lacking = re.findall(r"SM Arch \('(\w+)'\) not found", os.fsdecode(done.stderr))
        if any(str(target).split()[0] in lacking for target in targets if target in plan.added):
            done.returncode = done.returncode or 1
        if done.returncode:
            failures[frozenset(targets)] = done
        return done

    done = attempt(plan.first)
    if not failed_to_compile(done):
        return done, [] if done.returncode else _change(plan, plan.first)

    # With none of the project's targets left, there is nothing to fall back on but the added ones.
    has_fallback = bool(plan.usable or not plan.asked)
    built = plan.with_added([])
    if plan.added and has_fallback:
        done = attempt(built)
    if len(plan.added) > 1 and (not done.returncode or not has_fallback):
        working = [target for target in plan.added if not attempt(plan.with_added([target])).returncode]
        if working or has_fallback:
            built = plan.with_added(working)
            done = attempt(built)  # again, since a failed compile may have removed the output
    if not done.returncode:
        failing = _names(target for target in plan.added if target not in built)
        rest = _names(built) or f"{plan.tool}'s default"
        return done, [
            *_change(plan, built),
            f"{name} does not compile for {failing}, so it is built for {rest}",
        ]

    if plan.usable and not (unchanged := attempt(plan.usable)).returncode:
        return unchanged, _change(plan, plan.usable)
    if plan.last_resort and not (done := attempt(plan.last_resort)).returncode:
        return done, [
            f"{_request(plan)}, but {name} does not compile so; building {_names(plan.last_resort)}"
        ]
    return done, []

"""Compiles one file for the GPU targets planned for it, and undoes a change of targets that makes it fail.

archs.py makes the plan for nvcc, and hip.py for hipcc.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from extsmith.compile.diagnostics import Completed, failed_to_compile
from extsmith.guest.hook import SETTINGS_VARIABLE

_T = TypeVar("_T")
Compile = Callable[[list[str]], Completed]


@dataclass(frozen=True, kw_only=True)
class TargetPlan(Generic[_T]):
    tool: str
    arguments_for: Callable[[list[_T]], list[str]]
    asked: list[_T]  # by the project. Empty if it leaves the choice to the compiler
    asked_as: str | None = (
        None  # "native", where the project asks for this machine's GPUs and gets the wanted ones
    )
    unknown: list[_T] = field(default_factory=list)  # the asked targets that this compiler does not support
    kept: list[_T]
    added: dict[_T, list[_T]] = field(default_factory=dict)  # each with the kept ones that it replaces
    last_resort: list[_T] = field(default_factory=list)  # for a file that fails with the project's targets
    wanted: list[str]  # the GPUs, as the user names them
    # Says which of the built targets the wanted GPUs run, where the names do not show it.
    explain: Callable[[list[_T]], list[str]] = field(default=lambda built: [])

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


def targets_from_shell(variable: str) -> str:
    """Under `run` and `env` the user has set the variable. In an install it is ignored: a script may have set it."""
    return "" if SETTINGS_VARIABLE in os.environ else os.environ.get(variable, "")


def _names(targets: Iterable[object]) -> str:
    return ", ".join(dict.fromkeys(map(str, targets)))


def _describe_request(plan: TargetPlan[_T]) -> str:
    return f"the project asks {plan.tool} for {plan.asked_as or _names(plan.asked) or 'no particular GPU'}"


def _describe_change(plan: TargetPlan[_T], built: list[_T]) -> list[str]:
    """A note for the user, unless the project gets what it asked for."""
    gpus = f"the wanted GPUs ({_names(plan.wanted)})"
    change = f"{_describe_request(plan)}; building {_names(built)}"
    if set(built) == set(plan.asked):
        return [f"{change}, for {gpus}"] if plan.asked_as else []
    added = [target for target in built if target not in plan.asked]
    replaced = [old for new in added for old in plan.added[new]]
    unused = [target for target in plan.usable if target not in (*built, *replaced)]
    reasons = [f"this {plan.tool} does not support {_names(plan.unknown)}"] if plan.unknown else []
    reasons += [f"{gpus} would not use {_names(unused)}"] if unused else []
    reasons += [f"{'they' if unused else gpus} need {_names(added)}"] if added else []
    return ["; ".join([f"{change}, since {' and '.join(reasons)}", *plan.explain(built)])]


def compile_planned(plan: TargetPlan[_T], compile_: Compile, name: str) -> tuple[Completed, list[str]]:
    """Returns the result, and notes for the user. `name` is the file's name in those notes."""
    failures: dict[frozenset[_T], Completed] = {}

    def attempt(targets: Sequence[_T]) -> Completed:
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
        return done, [] if done.returncode else _describe_change(plan, plan.first)

    # If none of the project's targets is usable, only the added ones are left to fall back on.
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
            *_describe_change(plan, built),
            f"{name} does not compile for {failing}, so it is built for {rest}",
        ]

    if plan.usable and not (unchanged := attempt(plan.usable)).returncode:
        return unchanged, _describe_change(plan, plan.usable)
    if plan.last_resort and not (done := attempt(plan.last_resort)).returncode:
        return done, [
            f"{_describe_request(plan)}, but {name} does not compile for that; building {_names(plan.last_resort)}"
        ]
    return done, []

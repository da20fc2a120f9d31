"""Starts guest scripts before they are needed, so that they import torch while other steps run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from extsmith.pipeline.build_log import RunningCommand, running
from extsmith.pipeline.layer import Layer
from extsmith.system.processes import Command


class _Waiting(NamedTuple):
    child: RunningCommand
    conditions: object
    stack: ExitStack  # ends it


class EarlyStarts:
    """Given `--wait`, a script imports torch and then waits for a byte on its standard input."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer  # whose packages the scripts see
        self._waiting: dict[tuple[str | Path, ...], _Waiting] = {}

    def start(self, command: Command, variables: Mapping[str, str], cwd: Path) -> None:
        """Does nothing if it is waiting already, or if only one job is allowed."""
        if self._layer.job.jobs > 1 and not self._is_waiting(command, variables, cwd):
            self.cancel(command)
            conditions, stack = self._conditions(variables, cwd), ExitStack()
            child = stack.enter_context(running([*command, "--wait"], variables, cwd, waits=True))
            self._waiting[tuple(command)] = _Waiting(child, conditions, stack)

    @contextmanager
    def running(self, command: Command, variables: Mapping[str, str], cwd: Path) -> Iterator[RunningCommand]:
        """Like `build_log.running`, with the waiting process if there is one."""
        if self._is_waiting(command, variables, cwd):
            waiting = self._waiting.pop(tuple(command))
            with waiting.stack:
                yield waiting.child
        else:
            self.cancel(command)
            with running(command, variables, cwd) as child:
                yield child

    def cancel(self, command: Command) -> None:
        if waiting := self._waiting.pop(tuple(command), None):
            waiting.stack.close()

    def close(self) -> None:
        for command in list(self._waiting):
            self.cancel(command)

    def _is_waiting(self, command: Command, variables: Mapping[str, str], cwd: Path) -> bool:
        """A process counts only if it is alive, and a new one would start from the same state."""
        waiting = self._waiting.get(tuple(command))
        if not waiting or waiting.child.process.poll() is not None:
            return False
        return waiting.conditions == self._conditions(variables, cwd)

    def _conditions(self, variables: Mapping[str, str], cwd: Path) -> object:
        sites = (*self._layer.sites, *self._layer.job.machine.python.site_dirs)
        packages = {entry for site in sites for name in ("*-info", "*.pth") for entry in site.glob(name)}
        return dict(variables), cwd, packages

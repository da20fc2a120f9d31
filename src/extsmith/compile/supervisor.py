"""Runs one compile in a slot, measures it, and starts it again later if memory runs short."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from extsmith.compile.demand import BYTES_PER_JOB, Demand, demand_of
from extsmith.compile.descendants import Descendants
from extsmith.compile.diagnostics import Completed, ran_out_of_memory
from extsmith.compile.events import emit_event, state_folder
from extsmith.compile.slots import SLOT_VARIABLE, Slot, Slots, spare_memory
from extsmith.compile.trials import is_cmake_check
from extsmith.cxx.arguments import effective_nvcc_arguments, last_value, without_options

PASSES_VARIABLE = "EXTSMITH_MAX_PASSES"  # tells the fast compile that memory allows only so many at once
FAST_PASSES = 3  # the most that the fast compile runs at once
_SAMPLE_SECONDS = 0.1
_MAX_GROWTH = 1 << 30  # of one compile, in bytes a second. It sets how often free memory is checked
_GROWTH_AFTER_STOP = 1.5  # a stopped compile had not reached its peak


class Compile(NamedTuple):
    command: list[str]
    source: str
    archs: int = 0  # how many GPU architectures it is for
    is_nvcc: bool = False
    is_fast: bool = False

    @property
    def threads(self) -> int:
        """nvcc's --threads, with which it compiles several architectures at once."""
        given = last_value(effective_nvcc_arguments(self.command[1:]), "-t") if self.is_nvcc else None
        return (int(given) or os.cpu_count() or 1) if given and given.isdecimal() else 1

    @property
    def passes(self) -> int:
        return max(1, min(self.archs, max(self.threads, FAST_PASSES if self.is_fast and self.is_nvcc else 1)))

    def start(self, passes: int) -> subprocess.Popen[bytes]:
        command, variables = self.command, None
        if passes < self.passes:
            variables = {**os.environ, PASSES_VARIABLE: str(passes)}
            if self.threads > passes:
                command = [*without_options(command, "-t"), "--threads", str(passes)]
        return subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, close_fds=False)


def _cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _watch(process: subprocess.Popen[bytes], slots: Slots, slot: Slot) -> tuple[Completed | None, int]:
    """The result, or None if the compile was stopped to free memory, and its peak memory."""
    tree, peak, next_check, pause = Descendants(process.pid), 0, 0.0, _SAMPLE_SECONDS
    while True:
        try:
            _, errors = process.communicate(timeout=pause)
            return subprocess.CompletedProcess(process.args, process.returncode, None, errors), peak
        except subprocess.TimeoutExpired:
            used = tree.memory()
        peak = max(peak, used)
        slot.report(used, peak)
        holders = []
        with suppress(OSError):  # a compile may outlive its build, and so the slots
            holders = slots.holders() if time.monotonic() >= next_check else []
        if not holders or (spare := spare_memory(holders)) is None:
            continue
        is_youngest = max(holder.started for holder in holders) == slot.holder.started
        if spare < 0 and is_youngest and (len(holders) > 1 or slot.holder.demand.passes > 1):
            tree.kill()
            process.communicate()  # until the memory is free, or the next youngest would stop too
            return None, peak
        safe_seconds = spare / (_MAX_GROWTH * len(holders))
        next_check = time.monotonic() + min(safe_seconds, 1)
        pause = min(max(safe_seconds, 0.02), _SAMPLE_SECONDS)


def _after_stop(demand: Demand, passes: int, peak: int, *, was_alone: bool) -> Demand:
    memory = max(demand.memory or BYTES_PER_JOB, int(peak * _GROWTH_AFTER_STOP / passes))
    return demand._replace(memory=memory, passes=max(1, passes // 2) if was_alone else demand.passes)


def _run_in_build(compile_: Compile, state: Path, local_slots: Slots | None) -> Completed:
    slots, path = local_slots or Slots(state), os.path.realpath(compile_.source)
    name = os.path.basename(compile_.source)
    demand = demand_of(state, path, is_gpu=compile_.archs > 0)._replace(passes=compile_.passes)
    while True:
        with ExitStack() as held:
            if local_slots:
                held.enter_context(Slots(state).take(demand, needs_memory=False).file)
            slot = slots.take(demand)
            held.enter_context(slot.file)
            if local_slots:
                os.set_inheritable(slot.file.fileno(), True)
                os.environ[SLOT_VARIABLE] = str(slot.file.fileno())
            passes, cpu_before = slot.holder.demand.passes, _cpu_seconds()
            emit_event(started=path)
            with compile_.start(passes) as process:
                done, peak = _watch(process, slots, slot)
            holder = slot.holder._replace(peak=peak)
            if not done:
                demand = _after_stop(demand, passes, peak, was_alone=len(slots.holders()) == 1)
                emit_event(
                    ended=path, note=f"memory is short, so {name} was stopped and will start again later"
                )
                continue
            if slot.limit > 1 and ran_out_of_memory(done):
                slots.lower_to(jobs := slot.limit // 2)
                emit_event(
                    ended=path, note=f"compiling {name} ran out of memory; going on with {jobs} at a time"
                )
                continue
            if done.returncode or is_cmake_check([compile_.source]):
                emit_event(ended=path)
                return done
            slots.record_peak(holder)
            cost = {"cpu_seconds": round(_cpu_seconds() - cpu_before, 2), "memory": peak, "passes": passes}
            # A compile on a worker says nothing about this machine.
            emit_event(ended=path, cost=None if local_slots else cost | {"archs": compile_.archs})
            return done


def run_in_a_slot(compile_: Compile, local_slots: Slots | None = None) -> Completed:
    """A compile that the kernel kills for lack of memory runs again with fewer parallel jobs, and finally alone.

    With workers, the build's limit is the cluster's, and `local_slots` is this machine's own limit.
    """
    if state := state_folder():
        done = _run_in_build(compile_, state, local_slots)
    else:
        done = subprocess.run(compile_.command, stderr=subprocess.PIPE, check=False, close_fds=False)
    if done.returncode < 0:
        message = f"{os.path.basename(compile_.command[0])}: error: {signal.strsignal(-done.returncode)}\n"
        done.stderr += os.fsencode(message)
    return done

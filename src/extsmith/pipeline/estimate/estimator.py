"""Estimates a build from earlier measurements, or else the project's note, or else the model."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from extsmith.compile.demand import BYTES_PER_JOB, Demand, write_demands
from extsmith.compile.slots import memory_for_compiles
from extsmith.compile.supervisor import FAST_PASSES
from extsmith.knowledge.files import table
from extsmith.model.estimate import Basis, Estimate, FileCost
from extsmith.model.notes import Note
from extsmith.model.toolchain import Toolchain
from extsmith.pipeline.estimate.history import History
from extsmith.pipeline.estimate.static import GB, CostModel
from extsmith.pipeline.job import Job
from extsmith.pipeline.packages import PreparedPackage
from extsmith.project.release import read_identity

_HEADROOM = 1.1  # over a measured peak, which was only sampled
_MIN_MEMORY = 32 << 20  # a compile may end before its first sample


@dataclass(frozen=True)
class Capacity:
    jobs: int
    cores: int
    memory: float

    def seconds_for(self, files: Sequence[FileCost]) -> float:
        """The build lasts as long as its scarcest resource needs, and at least as long as its longest file."""
        return max(
            max((file.seconds for file in files), default=0),
            sum(file.seconds for file in files) / self.jobs,
            sum(file.cpu_seconds for file in files) / self.cores,
            sum(file.seconds * min(file.memory / self.memory, 1) for file in files),
        )


def version_of(package: PreparedPackage) -> str | None:
    """As its metadata states it. The build may still add to it."""
    return next(iter(read_identity(package.source.project, package.source.top, package.name).versions), None)


class Estimator:
    def __init__(self, job: Job, package: PreparedPackage, toolchain: Toolchain, jobs: int) -> None:
        self._package = package
        self._is_fast = not job.settings.plain
        self._has_gpu_code = bool(toolchain.gpu_compiler)
        self._for_rocm = bool(toolchain.hip)
        self._archs = max(1, len(toolchain.targets))
        self.history = History(job.cache, package.name, [self._is_fast, self._has_gpu_code])
        memory = math.inf if job.machine.memory is None else max(1, memory_for_compiles(job.machine.memory))
        cores = max(job.machine.cores or 1, jobs if job.remote.addresses else 1)
        self.capacity = Capacity(jobs, cores, math.inf if job.remote.addresses else memory)
        self.estimate = self._estimate()

    def write_demands(self, state: Path) -> None:
        """Tells the compiler wrappers what to reserve. The model may only raise their cautious start."""
        noted = int((self._package.noted.note.job_memory_gb or 0) * GB)
        measured = (file for file in self.history.costs.values() if file.archs or not self._has_gpu_code)
        largest = max(map(_memory_per_pass, measured), default=0)
        # The files of an unfinished build may all be small ones, which say little about the rest.
        for_project = largest if largest and self.history.last_build else max(noted, _if_large(largest))
        demands = {}
        for file in (*self.history.costs.values(), *(self.estimate.files if self.estimate else ())):
            memory = _memory_per_pass(file)
            if file.basis != "measured":
                memory = (for_project if file.archs or not self._has_gpu_code else 0) or _if_large(memory)
            path = os.path.realpath(self._package.source.top / file.path)
            demands[path] = Demand(file.seconds, memory, is_measured=file.basis == "measured")
        write_demands(state, demands, Demand(memory=for_project))

    def _estimate(self) -> Estimate | None:
        analysis = self._package.analysis
        recipe = analysis.source_scan.recipe
        units = [
            unit for unit in recipe.units if self._has_gpu_code or not unit.path.endswith((".cu", ".hip"))
        ]
        is_known = bool(units) and not recipe.guessed and all(unit.sure for unit in units)
        walk = analysis.scanner.walk(analysis.config, recipe)
        model = CostModel(walk, is_fast=self._is_fast, for_rocm=self._for_rocm)
        paths = [unit.path for unit in units if unit.sure]
        # Uncertain units are often alternatives, of which the build takes one.
        uncertain = list(dict.fromkeys(unit.path for unit in units if not unit.sure))
        paths += [path for path in uncertain if not model.lacks_a_header(path)] or (
            [] if paths else uncertain
        )
        if not (paths := (not is_known and self.history.last_build) or paths):
            return None
        # A note's figures are for a build with its GPU code.
        note = self._package.noted.note if len(units) == len(recipe.units) else Note(name="")
        noted = _with_note([model.cost_of(path) for path in paths], note)
        files = self._with_measurements(list(map(self._scaled, noted)))
        bases: tuple[Basis, ...] = ("measured", "note", "model")
        running, memory = 0, 0
        for file in sorted(files, key=lambda file: -file.seconds)[: self.capacity.jobs]:
            if running and memory + file.memory > self.capacity.memory:
                break
            running, memory = running + 1, memory + file.memory
        return Estimate(
            files=tuple(files),
            files_known=is_known,
            basis=next(basis for basis in bases if any(file.basis == basis for file in files)),
            seconds=table("compile_costs")["build_seconds"] + self.capacity.seconds_for(files),
            jobs=running,
            memory=memory,
        )

    def _with_measurements(self, files: list[FileCost]) -> list[FileCost]:
        """Files that were not measured are corrected by how wrong the others were."""
        costs = self.history.costs
        measured = {file.path: self._scaled(costs[file.path]) for file in files if file.path in costs}
        expected = sum(file.cpu_seconds for file in files if file.path in measured)
        real = sum(measured[file.path].cpu_seconds for file in files if file.path in measured)
        ratio = correction(real, expected, files)
        return [
            measured.get(file.path) or replace(file, cpu_seconds=file.cpu_seconds * ratio) for file in files
        ]

    def _scaled(self, cost: FileCost) -> FileCost:
        """The same compile for this build's architectures."""
        if not cost.archs:
            return cost
        host = min(table("compile_costs")["max_host_seconds"], cost.cpu_seconds / (1 + cost.archs))
        per_pass = max(1, cost.memory // cost.passes)
        passes = min(self._archs, max(cost.passes, FAST_PASSES if self._is_fast else 1))
        passes = int(max(1, min(passes, self.capacity.memory / per_pass)))
        seconds = host + (cost.cpu_seconds - host) * self._archs / cost.archs
        return replace(cost, cpu_seconds=seconds, memory=per_pass * passes, archs=self._archs, passes=passes)


def correction(real: float, expected: float, files: Sequence[FileCost]) -> float:
    """How much longer compiles take than expected. One average file is added, so that a few small ones count little."""
    average = sum(file.seconds for file in files) / len(files)
    return (real + average) / (expected + average)


def _if_large(memory: int) -> int:
    """0, which stands for unknown, unless it is more than the wrappers' cautious start."""
    return memory if memory > 2 * BYTES_PER_JOB else 0


def _memory_per_pass(cost: FileCost) -> int:
    return max(int(cost.memory / cost.passes * _HEADROOM), _MIN_MEMORY)


def _with_note(files: list[FileCost], note: Note) -> list[FileCost]:
    """Scales the model's figures, so that they agree with those that the note has."""
    longest = max(files, key=lambda file: file.cpu_seconds)
    seconds = [file.cpu_seconds for file in files]
    if note.cpu_seconds:
        seconds = [value * note.cpu_seconds / sum(seconds) for value in seconds]
    if note.longest_file_seconds:
        index, total = files.index(longest), sum(seconds)
        others = total - seconds[index]
        scale = max(total - note.longest_file_seconds, 0) / others if note.cpu_seconds and others else 1
        seconds = [value * scale for value in seconds]
        seconds[index] = note.longest_file_seconds
    memory = note.job_memory_gb * GB / max(file.memory for file in files) if note.job_memory_gb else 1
    basis: Basis = "note" if note.cpu_seconds or note.longest_file_seconds else "model"
    return [
        replace(file, cpu_seconds=value, memory=int(file.memory * memory), basis=basis)
        for file, value in zip(files, seconds, strict=True)
    ]

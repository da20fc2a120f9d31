"""The wrapper for hipcc. It repairs what is particular to HIP, and leaves the rest to shim.py."""

from __future__ import annotations

import json
import os
import re
import sys
from dataclasses import dataclass, field
from functools import partial

from extsmith.compile import commands, shim
from extsmith.compile.repairs import report
from extsmith.compile.targets import TargetPlan, targets_from_shell
from extsmith.cxx.arguments import (
    has_option,
    host_compiler_options,
    option_values,
    parse_arguments,
    source_files,
    without_options,
)
from extsmith.model.arch import ArchSource
from extsmith.model.gfx import gfx_runs_on
from extsmith.probe.amd_gpus import probe_amd_gpus


@dataclass(frozen=True, kw_only=True)
class HipSettings:
    targets: list[str]
    variables: dict[str, str]  # an empty one is to be unset
    clang_flags: list[str]  # what hipcc would tell a clang++ that is called without it
    # nvcc's options, without their dashes:
    switches: list[str]
    with_value: list[str]
    renamed: dict[str, str]
    generic: dict[str, str] = field(default_factory=dict)  # the processors of each generic target


def without_nvcc_options(arguments: list[str], hip: HipSettings) -> tuple[list[str], list[str]]:
    """Returns the new arguments, and the options that were left out."""
    kept: list[str] = []
    dropped = []
    takes_value = {*hip.with_value, *(option.partition("=")[0] for option in hip.renamed)}
    parsed = iter(parse_arguments(arguments))
    for argument in parsed:
        spelling, equals, _ = argument.words[0].partition("=")
        name, value = spelling.lstrip("-") if argument.name else "", argument.value
        if name in takes_value and not equals and len(argument.words) == 1:  # one that only the table knows
            value = next(parsed, argument).words[0]
        if argument.name == "-Xcompiler":
            kept += host_compiler_options(argument.words)
        elif f"{name}={value}" in hip.renamed:
            kept.append(hip.renamed[f"{name}={value}"])
        elif name in takes_value or name in hip.switches:
            dropped.append(spelling)
        else:
            kept += argument.words
    if "-fgpu-rdc" in kept and "-fgpu-rdc" not in arguments:  # torch did not see it, and added the opposite
        kept = [word for word in kept if word != "-fno-gpu-rdc"]
    return kept, list(dict.fromkeys(dropped))


def targets_of(arguments: list[str]) -> list[str]:
    values = option_values(arguments, "--offload-arch")
    return list(dict.fromkeys(filter(None, re.split("[,;]", ",".join(values)))))


def _local_gpus(source: ArchSource) -> list[str]:
    """Empty with --arch, which says that this machine's own GPUs do not matter."""
    return [] if source in ("option", "jit") else [gpu.gfx for gpu in probe_amd_gpus() if gpu.gfx]


def plan_for(arguments: list[str], hip: HipSettings, source: ArchSource) -> TargetPlan[str]:
    """Follows the same rules as for nvcc. Without a target, or with "native", hipcc builds for this machine's GPUs."""
    wanted, runs_on = hip.targets, partial(gfx_runs_on, generic=hip.generic)
    rest, asked = without_options(arguments, "--offload-arch"), targets_of(arguments)
    if not asked or "native" in asked:
        named = [target for target in asked if target != "native"]
        for gpu in (*wanted, *_local_gpus(source)):
            named += [] if any(runs_on(target, gpu) for target in named) else [gpu]
        asked = named
    gpus = [
        *wanted,
        *_local_gpus(source),
        *re.findall(r"gfx[\w:+-]+", targets_from_shell("PYTORCH_ROCM_ARCH")),
    ]
    kept = [target for target in asked if any(runs_on(target, gpu) or runs_on(gpu, target) for gpu in gpus)]
    # A link needs every target in every object, and this command cannot see the others.
    is_device_linked = "-fgpu-rdc" in arguments or not source_files(arguments)
    return TargetPlan(
        tool="hipcc",
        arguments_for=lambda targets: [*rest, *(f"--offload-arch={target}" for target in targets)],
        asked=asked,
        asked_as="native" if "native" in targets_of(arguments) and source != "machine" else None,
        kept=asked if is_device_linked or source == "default" else kept,
        added={gpu: [] for gpu in wanted if not any(runs_on(target, gpu) for target in asked)},
        last_resort=wanted,
        wanted=wanted,
    )


def _has_device_code(arguments: list[str], role: str) -> bool:
    if role == "hipcc":
        return bool(source_files(arguments)) or commands.links(arguments)
    # clang++ compiles device code only when it is told to.
    return any(word in ("hip", "-xhip", "--hip-link") or word.endswith(".hip") for word in arguments)


def repaired(arguments: list[str], role: str, hip: HipSettings) -> list[str]:
    arguments, dropped = without_nvcc_options(arguments, hip)
    if dropped:
        report(f"left out the project's {', '.join(dropped)}, which only nvcc takes")
    if role != "hipcc" and _has_device_code(arguments, role) and not has_option(arguments, "-S"):
        return [*hip.clang_flags, *arguments]
    return arguments


def main() -> None:
    """Arguments: the path of kit-hip.json, the role, then the compiler's own."""
    with open(sys.argv[1], encoding="utf-8") as file:
        hip = HipSettings(**json.load(file)["hip"])
    for name, value in hip.variables.items():
        os.environ.pop(name, None)
        os.environ.update({name: value} if value else {})
    role = sys.argv[2]
    arguments = sys.argv[3:] = repaired(sys.argv[3:], role, hip)
    has_targets = _has_device_code(arguments, role) and not has_option(arguments, "-S")
    if has_targets and commands.stops_early(arguments):  # shim.main does not plan targets for these
        plan = plan_for(arguments, hip, "default")
        sys.argv[3:] = plan.arguments_for(plan.asked)
    shim.main((lambda words, source: plan_for(words, hip, source)) if has_targets else None)

"""What runs in place of hipcc: it repairs what is particular to HIP, and leaves the rest to the shim."""

from __future__ import annotations

import json
import os
import re
import sys
from dataclasses import dataclass, field
from functools import partial

from extsmith.compile import flags, shim
from extsmith.compile.repairs import report
from extsmith.compile.targets import TargetPlan, named_in_the_shell
from extsmith.model.arch import ArchSource
from extsmith.model.gfx import gfx_runs_on
from extsmith.probe.amd_gpus import probe_amd_gpus

_TARGET_OPTIONS = ("--offload-arch", "--amdgpu-target", "--cuda-gpu-arch")


@dataclass(frozen=True, kw_only=True)
class HipSettings:
    targets: list[str]
    variables: dict[str, str]  # an empty one is to be unset
    clang_flags: list[str]  # what hipcc would tell a clang++ that is called without it
    # Of nvcc's options, without their dashes:
    switches: list[str]
    with_value: list[str]
    renamed: dict[str, str]
    generic: dict[str, str] = field(default_factory=dict)  # the processors of each generic target


def without_nvcc_options(arguments: list[str], hip: HipSettings) -> tuple[list[str], list[str]]:
    """Returns the new arguments, and the options that were left out."""
    kept: list[str] = []
    dropped = []
    words = iter(arguments)
    takes_value = {*hip.with_value, "Xcompiler", "compiler-options", *(n.split("=")[0] for n in hip.renamed)}
    for word in words:
        name, equals, value = word.lstrip("-").partition("=") if word.startswith("-") else ("", "", "")
        if name in takes_value and not equals:
            value = next(words, "")
        if name in ("Xcompiler", "compiler-options"):
            kept += re.findall(r"[^\s,'\"]+", value)
        elif f"{name}={value}" in hip.renamed:
            kept.append(hip.renamed[f"{name}={value}"])
        elif name in takes_value or name in hip.switches:
            dropped.append(word.partition("=")[0])
        else:
            kept.append(word)
            if word in ("-Xlinker", "-Xclang", "-mllvm"):  # what follows is not an option of the driver
                kept.append(next(words, ""))
    if "-fgpu-rdc" in kept and "-fgpu-rdc" not in arguments:  # torch, not seeing it, has added the opposite
        kept = [word for word in kept if word != "-fno-gpu-rdc"]
    return kept, list(dict.fromkeys(dropped))


def targets_of(arguments: list[str]) -> list[str]:
    values = flags.take_option(arguments, _TARGET_OPTIONS)[1]
    return list(dict.fromkeys(filter(None, re.split("[,;]", ",".join(values)))))


def _gpus_here(source: ArchSource) -> list[str]:
    """Only --arch says that this machine's own GPUs do not matter."""
    return [] if source in ("option", "jit") else [gpu.gfx for gpu in probe_amd_gpus() if gpu.gfx]


def plan_for(arguments: list[str], hip: HipSettings, source: ArchSource) -> TargetPlan[str]:
    """By the rules for nvcc. Without a target, hipcc means this machine's GPUs, as it does with "native"."""
    wanted, runs_on = hip.targets, partial(gfx_runs_on, generic=hip.generic)
    rest, asked = flags.take_option(arguments, _TARGET_OPTIONS)[0], targets_of(arguments)
    if not asked or "native" in asked:
        named = [target for target in asked if target != "native"]
        for gpu in (*wanted, *_gpus_here(source)):
            named += [] if any(runs_on(target, gpu) for target in named) else [gpu]
        asked = named
    gpus = [
        *wanted,
        *_gpus_here(source),
        *re.findall(r"gfx[\w:+-]+", named_in_the_shell("PYTORCH_ROCM_ARCH")),
    ]
    kept = [target for target in asked if any(runs_on(target, gpu) or runs_on(gpu, target) for gpu in gpus)]
    # A link needs every target in every object, and this command cannot see the others.
    is_device_linked = "-fgpu-rdc" in arguments or not flags.sources_of(arguments)
    return TargetPlan(
        tool="hipcc",
        arguments_for=lambda targets: [*rest, *(f"--offload-arch={target}" for target in targets)],
        asked=asked,
        asked_as="native" if "native" in targets_of(arguments) and source != "machine" else None,
        kept=asked if is_device_linked or source == "default" else kept,
        added={gpu: [] for gpu in wanted if not any(runs_on(target, gpu) for target in asked)},
        last_resort=wanted,
    )


def _has_device_code(arguments: list[str], role: str) -> bool:
    if role == "hipcc":
        return bool(flags.sources_of(arguments)) or flags.links(arguments)
    # A bare clang++ has to be told.
    return any(word in ("hip", "-xhip", "--hip-link") or word.endswith(".hip") for word in arguments)


def repaired(arguments: list[str], role: str, hip: HipSettings) -> list[str]:
    arguments, dropped = without_nvcc_options(arguments, hip)
    if dropped:
        report(f"left out the project's {', '.join(dropped)}, which only nvcc takes")
    if role != "hipcc" and _has_device_code(arguments, role) and "-S" not in arguments:
        return [*hip.clang_flags, *arguments]
    return arguments


def main() -> None:
    """Arguments: the kit's settings for HIP, the role, then the compiler's own."""
    with open(sys.argv[1], encoding="utf-8") as file:
        hip = HipSettings(**json.load(file)["hip"])
    for name, value in hip.variables.items():
        os.environ.pop(name, None)
        os.environ.update({name: value} if value else {})
    role = sys.argv[2]
    arguments = sys.argv[3:] = repaired(sys.argv[3:], role, hip)
    has_targets = _has_device_code(arguments, role) and "-S" not in arguments
    if has_targets and flags.stops_early(arguments):  # the shim passes these straight on
        plan = plan_for(arguments, hip, "default")
        sys.argv[3:] = plan.arguments_for(plan.asked)
    shim.main((lambda words, source: plan_for(words, hip, source)) if has_targets else None)

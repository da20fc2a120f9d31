"""Checks that the requested GPU targets exist, and that this torch supports them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from extsmith.diagnose import limits
from extsmith.diagnose.machine.incompatibilities import check_hip
from extsmith.knowledge import versions
from extsmith.knowledge.targets import is_known_gfx
from extsmith.model.arch import Arch
from extsmith.model.cause import Cause, Fix
from extsmith.model.environment import Environment, Torch
from extsmith.model.gfx import processor_of
from extsmith.model.needs import Needs

_PLATFORMS = {"cuda": "CUDA", "rocm": "ROCm"}
_EXAMPLES = {"cuda": "8.6", "rocm": "gfx90a"}
_QUERY_COMMANDS = {"cuda": "nvidia-smi --query-gpu=compute_cap --format=csv", "rocm": "rocminfo | grep gfx"}


@dataclass(frozen=True)
class RequestedTargets:
    where: str  # "--arch", or a variable's name
    archs: tuple[Arch, ...] = ()
    gfx: tuple[str, ...] = ()
    strays: tuple[str, ...] = ()  # entries of a variable that are for another GPU vendor


def _correction(requested: RequestedTargets, variant: str, machine: Environment) -> Fix:
    here = [str(target) for gpu in machine.gpus if (target := gpu.arch if variant == "cuda" else gpu.gfx)]
    without = "leave it out" if requested.where.startswith("-") else "unset it"
    advice = f"Correct {requested.where}, or {without}"
    if here:
        return Fix(f"{advice}: this machine's GPU is {here[0]}")
    return Fix(
        f"{advice}. It takes names like {_EXAMPLES[variant]}, as `{_QUERY_COMMANDS[variant]}` prints them"
    )


def _unknown(requested: RequestedTargets, vendor: str, machine: Environment) -> list[str]:
    """The targets that neither the tables nor any installed compiler know."""
    if vendor == "rocm":
        offered = {target for hip in machine.hips for target in hip.targets or ()}
        return [
            target
            for target in requested.gfx
            if not is_known_gfx(target) and processor_of(target) not in offered
        ]
    listed = {arch for toolkit in machine.toolkits for arch in toolkit.archs or ()}
    return [
        str(a) for a in requested.archs if not versions.cudas_for(a) and Arch(*a.capability) not in listed
    ]


def unsupported_by_torch(archs: tuple[Arch, ...], machine: Environment) -> dict[Arch, str]:
    """The architectures that no toolkit of torch's CUDA major version supports, each with the reason."""
    torch = machine.torch
    if not torch or not torch.cuda or torch.cuda[0] > versions.cuda_releases()[-1].version[0]:
        return {}
    conflicts = {arch: limits.toolkit_limits(torch, Needs(archs=(arch,))).conflict for arch in archs}
    if limits.toolkit_limits(torch, Needs()).conflict:  # then no architecture is to blame
        return {}
    return {arch: conflict for arch, conflict in conflicts.items() if conflict}


def _unsupported_by_rocm(requested: RequestedTargets, machine: Environment) -> Cause | None:
    """ROCm is never downloaded, so only the installed versions that match torch count."""
    usable = [hip for hip in machine.hips if not check_hip(hip, machine)]
    for target in requested.gfx if usable else ():
        if all(check_hip(hip, machine, (target,)) for hip in usable):
            fixes = (
                Fix(f"Take {target} out of {requested.where}, unless you need that GPU"),
                Fix("For that GPU, install a ROCm that has it, and a torch built for that ROCm"),
            )
            return Cause("rocm-toolkit-problem", f"{usable[0]} cannot compile for {target}", fixes=fixes)
    return None


def _wrong_gpu_vendor(requested: RequestedTargets, torch: Torch, machine: Environment) -> Cause:
    variant = torch.variant or ""
    platform = _PLATFORMS["rocm" if requested.gfx and not requested.archs else "cuda"]
    named = ", ".join(map(str, requested.archs or requested.gfx))
    fixes = [
        _correction(requested, variant, machine)
        if variant in _PLATFORMS
        else Fix(f"To build for the CPU alone, leave {requested.where} out"),
        Fix(f"To build for {named}, install a {platform} build of torch first"),
    ]
    summary = f"{requested.where} asks for {named}, but {torch} is not built for {platform}"
    return Cause("torch-without-gpu-support", summary, fixes=tuple(fixes))


def _variant(machine: Environment) -> str | None:
    return machine.torch.variant if machine.torch and machine.torch.variant in _PLATFORMS else None


def unknown_target(requested: RequestedTargets, machine: Environment) -> Cause | None:
    for vendor, platform in _PLATFORMS.items():
        if unknown := _unknown(requested, vendor, machine):
            what = f"not a {platform} target that extsmith or an installed compiler knows"
            fix = _correction(requested, _variant(machine) or vendor, machine)
            return Cause(
                "setting-malformed", f"{requested.where} names {unknown[0]}, which is {what}", fixes=(fix,)
            )
    return None


def check_targets(requested: RequestedTargets, machine: Environment) -> Cause | None:
    """A list may mix NVIDIA and AMD targets, as in a shared pyproject.toml. Only those for this torch count."""
    torch, variant = machine.torch, _variant(machine)
    has_matching_targets = variant and {"cuda": requested.archs, "rocm": requested.gfx}[variant]
    if has_matching_targets:
        requested = replace(requested, gfx=()) if variant == "cuda" else replace(requested, archs=())
    if cause := unknown_target(requested, machine):
        return cause
    if variant and requested.strays and not has_matching_targets:
        summary = (
            f"{requested.where} names {requested.strays[0]}, which is not a {_PLATFORMS[variant]} target"
        )
        return Cause("setting-malformed", summary, fixes=(_correction(requested, variant, machine),))
    if torch and not has_matching_targets and (requested.archs or requested.gfx):
        return _wrong_gpu_vendor(requested, torch, machine)
    for arch, conflict in unsupported_by_torch(requested.archs, machine).items():
        fixes = (
            Fix(f"Take {arch} out of {requested.where}, unless you need that GPU"),
            Fix("For that GPU, install a torch that is built for a CUDA release that has it"),
        )
        return Cause("arch-unknown-to-toolchain", conflict, fixes=fixes)
    return _unsupported_by_rocm(requested, machine)

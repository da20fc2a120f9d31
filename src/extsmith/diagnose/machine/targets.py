"""Whether the GPU targets that were asked for exist, and suit this torch."""

from __future__ import annotations

from dataclasses import dataclass, replace

from extsmith.diagnose import limits
from extsmith.diagnose.machine.objections import to_hip
from extsmith.knowledge import versions
from extsmith.knowledge.targets import is_known_gfx
from extsmith.model.arch import Arch
from extsmith.model.cause import Cause, Fix
from extsmith.model.environment import Environment, Torch
from extsmith.model.gfx import processor_of
from extsmith.model.needs import Needs

_PLATFORMS = {"cuda": "CUDA", "rocm": "ROCm"}
_EXAMPLES = {"cuda": "8.6", "rocm": "gfx90a"}
_ASK_THE_GPU = {"cuda": "nvidia-smi --query-gpu=compute_cap --format=csv", "rocm": "rocminfo | grep gfx"}


@dataclass(frozen=True)
class Asked:
    where: str  # "--arch", or a variable's name
    archs: tuple[Arch, ...] = ()
    gfx: tuple[str, ...] = ()
    strays: tuple[str, ...] = ()  # what a variable holds that is not for its own maker


def _correction(asked: Asked, variant: str, machine: Environment) -> Fix:
    here = [str(target) for gpu in machine.gpus if (target := gpu.arch if variant == "cuda" else gpu.gfx)]
    without = "leave it out" if asked.where.startswith("-") else "unset it"
    advice = f"Correct {asked.where}, or {without}"
    if here:
        return Fix(f"{advice}: this machine's GPU is {here[0]}")
    return Fix(
        f"{advice}. It takes names like {_EXAMPLES[variant]}, as `{_ASK_THE_GPU[variant]}` prints them"
    )


def _unknown(asked: Asked, maker: str, machine: Environment) -> list[str]:
    """To the tables and to every compiler here."""
    if maker == "rocm":
        offered = {target for hip in machine.hips for target in hip.targets or ()}
        return [each for each in asked.gfx if not is_known_gfx(each) and processor_of(each) not in offered]
    listed = {arch for toolkit in machine.toolkits for arch in toolkit.archs or ()}
    return [str(a) for a in asked.archs if not versions.cudas_for(a) and Arch(*a.capability) not in listed]


def beyond_torch(archs: tuple[Arch, ...], machine: Environment) -> dict[Arch, str]:
    """Those that no toolkit of torch's CUDA compiles for, each with the reason."""
    torch = machine.torch
    if not torch or not torch.cuda or torch.cuda[0] > versions.cuda_releases()[-1].version[0]:
        return {}
    conflicts = {arch: limits.toolkit_limits(torch, Needs(archs=(arch,))).conflict for arch in archs}
    if limits.toolkit_limits(torch, Needs()).conflict:  # then no architecture is to blame
        return {}
    return {arch: conflict for arch, conflict in conflicts.items() if conflict}


def _beyond_rocm(asked: Asked, machine: Environment) -> Cause | None:
    """ROCm is never downloaded, so the installs that suit torch are all there is."""
    usable = [hip for hip in machine.hips if not to_hip(hip, machine)]
    for target in asked.gfx if usable else ():
        if all(to_hip(hip, machine, (target,)) for hip in usable):
            fixes = (
                Fix(f"Take {target} out of {asked.where}, unless you need that GPU"),
                Fix("For that GPU, install a ROCm that has it, and a torch built for that ROCm"),
            )
            return Cause("rocm-toolkit-problem", f"{usable[0]} cannot compile for {target}", fixes=fixes)
    return None


def _for_another_maker(asked: Asked, torch: Torch, machine: Environment) -> Cause:
    variant = torch.variant or ""
    platform = _PLATFORMS["rocm" if asked.gfx and not asked.archs else "cuda"]
    named = ", ".join(map(str, asked.archs or asked.gfx))
    fixes = [
        _correction(asked, variant, machine)
        if variant in _PLATFORMS
        else Fix(f"To build for the CPU alone, leave {asked.where} out"),
        Fix(f"To build for {named}, install a {platform} build of torch first"),
    ]
    summary = f"{asked.where} asks for {named}, but {torch} is not built for {platform}"
    return Cause("torch-without-gpu-support", summary, fixes=tuple(fixes))


def _variant(machine: Environment) -> str | None:
    return machine.torch.variant if machine.torch and machine.torch.variant in _PLATFORMS else None


def unknown_target(asked: Asked, machine: Environment) -> Cause | None:
    for maker, platform in _PLATFORMS.items():
        if unknown := _unknown(asked, maker, machine):
            what = f"no {platform} target that extsmith or a compiler here knows"
            fix = _correction(asked, _variant(machine) or maker, machine)
            return Cause(
                "setting-malformed", f"{asked.where} names {unknown[0]}, which is {what}", fixes=(fix,)
            )
    return None


def to_targets(asked: Asked, machine: Environment) -> Cause | None:
    """A list with targets of both makers, as in a shared pyproject.toml, serves either torch."""
    torch, variant = machine.torch, _variant(machine)
    has_its_own = variant and {"cuda": asked.archs, "rocm": asked.gfx}[variant]
    if has_its_own:
        asked = replace(asked, gfx=()) if variant == "cuda" else replace(asked, archs=())
    if cause := unknown_target(asked, machine):
        return cause
    if variant and asked.strays and not has_its_own:
        summary = f"{asked.where} names {asked.strays[0]}, which is no {_PLATFORMS[variant]} target"
        return Cause("setting-malformed", summary, fixes=(_correction(asked, variant, machine),))
    if torch and not has_its_own and (asked.archs or asked.gfx):
        return _for_another_maker(asked, torch, machine)
    for arch, conflict in beyond_torch(asked.archs, machine).items():
        fixes = (
            Fix(f"Take {arch} out of {asked.where}, unless you need that GPU"),
            Fix("For that GPU, install a torch that is built for a CUDA release that has it"),
        )
        return Cause("arch-unknown-to-toolchain", conflict, fixes=fixes)
    return _beyond_rocm(asked, machine)

"""The variables that tell a build its GPU targets. They change what scripts do, so set only those needed."""

from __future__ import annotations

import os
import re
import shlex
from contextlib import suppress

from extsmith.knowledge.targets import read_archs, read_gfx
from extsmith.model.arch import Arch
from extsmith.model.environment import Environment, Torch
from extsmith.model.gfx import capability_of, processor_of
from extsmith.model.toolchain import Toolchain
from extsmith.project.scripts import text_of

CUDA_LIST, ROCM_LIST = "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH"

# A major and a minor version and, for AMD, the target's name.
Capability = tuple[int | str, ...]


def list_variable(toolchain: Toolchain) -> str:
    return ROCM_LIST if toolchain.gfx else CUDA_LIST


def _accepts_word(torch: Torch, word: str) -> bool:
    if re.fullmatch(r"\d+\.\d[af]?(\+PTX)?", word):
        return not torch.known_archs or Arch.parse(word.removesuffix("+PTX")) in torch.known_archs
    if not torch.root or not re.fullmatch(r"[A-Z][\w+]+|native", word):
        return False
    helpers = text_of(torch.root / "utils" / "cpp_extension.py")
    return f"'{word}'" in helpers or f'"{word}"' in helpers


def torch_accepts(torch: Torch, listed: str) -> bool:
    """Whether its build helpers can read this value of TORCH_CUDA_ARCH_LIST."""
    return all(_accepts_word(torch, word) for word in re.split("[ ;]", listed))


def list_for_torch(toolchain: Toolchain, torch: Torch) -> str:
    """Replaces a target that torch rejects with the nearest that it accepts. The wrapper restores it."""
    accepted = torch.known_archs
    if toolchain.gfx or not accepted:
        return ";".join(map(str, toolchain.targets))
    plain, listed = [arch for arch in accepted if not arch.suffix], []
    for arch in toolchain.archs:
        fitting = [known for known in plain if known.cubin_runs_on(arch)]
        if Arch(arch.major, arch.minor, arch.suffix) in accepted:
            listed.append(str(arch))
        elif fitting:
            listed.append(str(Arch(*max(fitting).capability, ptx=arch.ptx)))
    earlier = [known for known in plain if known.capability < toolchain.archs[0].capability]
    return ";".join(dict.fromkeys(listed)) or str(max(earlier or plain))


def names_the_targets(listed: str, toolchain: Toolchain) -> bool:
    with suppress(ValueError):
        return set(read_gfx(listed) if toolchain.gfx else read_archs(listed)) == set(toolchain.targets)
    return False


def wanted_gpus(toolchain: Toolchain) -> list[Capability]:
    amd = [(*capability_of(target), processor_of(target)) for target in toolchain.gfx]
    return list(dict.fromkeys([*(arch.capability for arch in toolchain.archs), *amd]))


def usable_gpus(toolchain: Toolchain, machine: Environment) -> list[Capability]:
    """The GPUs that torch sees, in its order. It sees none if the driver is too old for it."""
    if toolchain.gfx:
        return list(dict.fromkeys((*capability_of(gpu.gfx), gpu.gfx) for gpu in machine.gpus if gpu.gfx))
    cuda = machine.torch.cuda if machine.torch else None
    if cuda and machine.driver_cuda and machine.driver_cuda[0] < cuda[0]:
        return []
    return list(dict.fromkeys(gpu.arch.capability for gpu in machine.gpus if gpu.arch))


def is_for_other_gpus(toolchain: Toolchain, machine: Environment) -> bool:
    """Whether the local GPUs differ from the targets. A list in a variable does not count as a difference."""
    here = usable_gpus(toolchain, machine)
    return not here or (toolchain.arch_source == "option" and set(here) != set(wanted_gpus(toolchain)))


def has_features(toolchain: Toolchain) -> bool:
    """Whether a target says more than which GPU it is for, as 9.0a and gfx90a:xnack- do."""
    return any(arch.suffix for arch in toolchain.archs) or any(":" in target for target in toolchain.gfx)


def list_for_cmake(toolchain: Toolchain) -> str:
    """A value for CUDAARCHS. It can replace a project's own targets, so it is only for a build that fails without it."""
    # CMake 3.25 refuses the suffix f. The compiler wrapper restores it.
    archs = (arch.code.removesuffix("f") + ("" if arch.ptx else "-real") for arch in toolchain.archs)
    return ";".join(dict.fromkeys(archs))


def shell_variables(toolchain: Toolchain, torch: Torch, machine: Environment) -> dict[str, str]:
    """For `run` and `env`, where variables are the only way to tell a build of GPUs that are not here."""
    if not toolchain.targets:
        return {}
    name, elsewhere = list_variable(toolchain), is_for_other_gpus(toolchain, machine)
    variables = {}
    if not (typed := os.environ.get(name)):
        is_usable = not elsewhere and not has_features(toolchain)
    elif toolchain.gfx:
        is_usable = not re.search("[^\\w:+; -]", typed) and names_the_targets(typed, toolchain)
    else:
        is_in_force = toolchain.arch_source == "variable" or names_the_targets(typed, toolchain)
        is_usable = (is_in_force or (typed == "native" and not elsewhere)) and torch_accepts(torch, typed)
    if not is_usable:
        variables[name] = list_for_torch(toolchain, torch)
    if not usable_gpus(toolchain, machine) and "FORCE_CUDA" not in os.environ:
        variables["FORCE_CUDA"] = "1"
    return variables


def describe(variables: dict[str, str], toolchain: Toolchain) -> str:
    settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    return f"setting {settings}, to build for {', '.join(map(str, toolchain.targets))}"

"""What runs in place of hipcc: it repairs what is particular to HIP, and leaves the rest to the shim."""

from __future__ import annotations

import json
import os
import re
import sys
from dataclasses import dataclass

from extsmith.compile import flags, shim
from extsmith.compile.events import tell
from extsmith.model.gfx import processor_of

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


def retarget(arguments: list[str], wanted: list[str]) -> tuple[list[str], str | None]:
    """Returns the new arguments, and what was changed."""
    rest, values = flags.take_option(arguments, _TARGET_OPTIONS)
    asked = [target for value in values for target in re.split("[,;]", value) if target]
    if asked and set(asked) <= set(wanted):
        return arguments, None  # the project has left out the GPUs that this file is not for
    chosen = []
    for target in wanted:
        chosen += [each for each in asked if processor_of(each) == target] or [target]
    changed = asked and set(asked) != set(chosen)
    change = f"the project asks hipcc for {', '.join(asked)}; building {', '.join(chosen)}, as wanted"
    return [*rest, *(f"--offload-arch={each}" for each in dict.fromkeys(chosen))], change if changed else None


def _has_device_code(arguments: list[str], role: str) -> bool:
    if role == "hipcc":
        return bool(flags.sources_of(arguments)) or flags.links(arguments)
    # A bare clang++ has to be told.
    return any(word in ("hip", "-xhip", "--hip-link") or word.endswith(".hip") for word in arguments)


def repaired(arguments: list[str], role: str, hip: HipSettings) -> list[str]:
    arguments, dropped = without_nvcc_options(arguments, hip)
    if dropped:
        tell(note=f"left out the project's {', '.join(dropped)}, which only nvcc takes")
    if _has_device_code(arguments, role) and "-S" not in arguments:
        arguments, change = retarget(arguments, hip.targets)
        if change:
            tell(note=change)
        arguments = arguments if role == "hipcc" else [*hip.clang_flags, *arguments]
    return arguments


def main() -> None:
    """Arguments: the kit's settings for HIP, the role, then the compiler's own."""
    with open(sys.argv[1], encoding="utf-8") as file:
        hip = HipSettings(**json.load(file)["hip"])
    for name, value in hip.variables.items():
        os.environ.pop(name, None)
        os.environ.update({name: value} if value else {})
    sys.argv[3:] = repaired(sys.argv[3:], sys.argv[2], hip)
    shim.main()

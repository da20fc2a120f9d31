"""Reads a list of GPU targets, as --arch, TORCH_CUDA_ARCH_LIST and PYTORCH_ROCM_ARCH hold it.

A name that is not in the tables is accepted if it may be newer than they are. The installed compiler decides later.
"""

from __future__ import annotations

import re

from extsmith.knowledge import versions
from extsmith.knowledge.files import table
from extsmith.model.arch import Arch
from extsmith.model.gfx import capability_of, is_gfx, processor_of

_GENERATIONS_AHEAD = 2
# Generations that have gained chips after their successors came, as NVIDIA's 10.7 did after 12.1.
_OLDEST_GROWING = {"nvidia": 10, "amd": 9}


def words_of(value: object) -> list[str]:
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
    return [word for word in re.split(r"""[\s,;"']+""", text) if word]


def is_for_amd(word: str) -> bool:
    return word.lower().startswith(("gfx", "amdgcn"))


def means_this_machine(word: str) -> bool:
    return word.lower() in ("native", "auto")


def is_known_gfx(target: str) -> bool:
    return processor_of(target) in table("rocm")["targets"].split()


def read_gfx(value: object) -> tuple[str, ...]:
    """The AMD targets in the list. Raises ValueError for one that cannot exist."""
    targets = [word.lower() for word in words_of(value) if is_for_amd(word)]
    for target in targets:
        newest = max(capability_of(known)[0] for known in table("rocm")["targets"].split())
        may_be_new = _OLDEST_GROWING["amd"] <= capability_of(target)[0] <= newest + _GENERATIONS_AHEAD
        if not is_gfx(target) or not (is_known_gfx(target) or may_be_new):
            raise ValueError(
                f"{target!r} is not an AMD GPU target. They are written like gfx90a or gfx942:xnack-, "
                "and NVIDIA's like 8.6"
            )
    return tuple(sorted(set(targets)))


def read_archs(value: object) -> tuple[Arch, ...]:
    """The NVIDIA architectures in the list. Raises ValueError for a word that is not an NVIDIA or AMD target."""
    found: dict[Arch, bool] = {}
    for word in words_of(value):
        for arch in () if is_for_amd(word) or means_this_machine(word) else _archs_named(word):
            plain = Arch(arch.major, arch.minor, arch.suffix)
            found[plain] = found.get(plain, False) or arch.ptx
    return tuple(Arch(a.major, a.minor, a.suffix, ptx) for a, ptx in sorted(found.items()))


def _archs_named(word: str) -> tuple[Arch, ...]:
    if word.lower() in versions.named_archs():
        return versions.named_archs()[word.lower()]
    known = {arch.capability for release in versions.cuda_releases() for arch in release.archs}
    arch, growing = Arch.parse(word), range(_OLDEST_GROWING["nvidia"], max(known)[0] + _GENERATIONS_AHEAD + 1)
    if not arch or not (arch.capability in known or arch.major in growing):
        usual = ", ".join(map(str, versions.default_archs()))
        raise ValueError(
            f"{word!r} is not a GPU architecture. They are written like {usual}, 8.6+PTX or gfx90a"
        )
    if arch.suffix and arch.capability < (first := versions.first_with_suffix(arch.suffix)[0].capability):
        raise ValueError(f"{word!r}: the suffix {arch.suffix!r} exists only from {Arch(*first)} on")
    return (arch,)

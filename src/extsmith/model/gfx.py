"""AMD GPU targets, kept as strings: a processor and any features, as in gfx90a:xnack-."""

from __future__ import annotations

import re
from collections.abc import Mapping

_SPELLING = re.compile(
    r"(gfx(\d{1,2}\d[0-9a-f]|\d{1,2}(-\d)?-generic)|amdgcnspirv)(:(sramecc|xnack)[+-]){0,2}"
)


def is_gfx(text: str) -> bool:
    return bool(_SPELLING.fullmatch(text))


def processor_of(target: str) -> str:
    return target.partition(":")[0]


def gfx_runs_on(target: str, gpu: str, generic: Mapping[str, str]) -> bool:
    """A feature that either side leaves out may be on or off. `generic` lists each generic target's processors."""
    (built, *features), (chip, *modes) = target.split(":"), gpu.split(":")
    if any(feature[:-1] == mode[:-1] and feature != mode for feature in features for mode in modes):
        return False
    return built in (chip, "amdgcnspirv") or chip in generic.get(built, "").split()


def gfx_named(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def capability_of(target: str) -> tuple[int, int]:
    """What get_device_capability returns in a ROCm torch: (9, 0) for gfx90a."""
    found = re.match(r"gfx(\d{1,2})(?:(\d)[0-9a-f]$|-(\d)?)", processor_of(target))
    return (int(found[1]), int(found[2] or found[3] or 0)) if found else (9, 0)

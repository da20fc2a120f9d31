"""Reads the AMD GPUs from the topology that the kernel's driver publishes. It needs no ROCm install."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from extsmith.model.environment import Gpu
from extsmith.model.gfx import gfx_named
from extsmith.probe.gpus import visible

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")


def _nodes(topology: Path) -> list[dict[str, int]]:
    """The GPU nodes, in the runtime's order. A GPU that the container or job was not given is unreadable."""
    found = []
    for file in sorted(topology.glob("[0-9]*/properties"), key=lambda file: int(file.parent.name)):
        with suppress(OSError):
            lines = re.findall(r"^(\w+) (\d+)$", file.read_text(errors="replace"), re.MULTILINE)
            found.append({name: int(value) for name, value in lines})
    return [node for node in found if node.get("gfx_target_version")]


def _target(node: dict[str, int]) -> str:
    # This variable makes the runtime treat every GPU as the given one.
    if override := re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", os.environ.get("HSA_OVERRIDE_GFX_VERSION", "")):
        return gfx_named(*map(int, override.groups()))
    number = node["gfx_target_version"]
    return gfx_named(number // 10000, number // 100 % 100, number % 100)


def probe_amd_gpus() -> tuple[Gpu, ...]:
    nodes, variables = _nodes(TOPOLOGY), os.environ
    hip_devices = variables.get("HIP_VISIBLE_DEVICES", variables.get("CUDA_VISIBLE_DEVICES"))
    for wanted in (
        variables.get("ROCR_VISIBLE_DEVICES"),
        hip_devices,
    ):  # HIP's indices refer to ROCr's selection
        uuids = [f"GPU-{node.get('unique_id', 0):016x}" for node in nodes]
        nodes = [nodes[position] for position in visible(uuids, wanted)]
    return tuple(Gpu(name="AMD GPU", gfx=_target(node)) for node in nodes)

"""Asks the NVIDIA driver for its GPUs, through NVML, which needs no CUDA context."""

from __future__ import annotations

import ctypes
import os
import threading
from dataclasses import dataclass

from extsmith.model.arch import Arch
from extsmith.model.environment import Gpu
from extsmith.model.version import Version, find_version
from extsmith.system.processes import PROBE_SECONDS


@dataclass(frozen=True)
class Driver:
    version: Version | None = None
    cuda: Version | None = None
    gpus: tuple[Gpu, ...] = ()


def visible(uuids: list[str], wanted: str | None) -> list[int]:
    """The indices that CUDA_VISIBLE_DEVICES selects. As in CUDA, the list ends at an invalid entry."""
    if wanted is None or wanted.startswith("MIG-"):
        return list(range(len(uuids)))
    chosen = []
    for word in (word.strip() for word in wanted.split(",")):
        matches = [n for n, uuid in enumerate(uuids) if word == str(n) or (word and uuid.startswith(word))]
        if len(matches) != 1:
            break
        chosen += matches
    return chosen


def _ask_nvml() -> Driver:
    try:
        ctypes.CDLL("libnvidia-ml.so.1")  # avoids the slow import below on machines with no driver
    except OSError:
        return Driver()
    import pynvml as nvml

    try:
        nvml.nvmlInit()
        handles = [nvml.nvmlDeviceGetHandleByIndex(n) for n in range(nvml.nvmlDeviceGetCount())]
        shown = visible([nvml.nvmlDeviceGetUUID(h) for h in handles], os.environ.get("CUDA_VISIBLE_DEVICES"))
        gpus = tuple(
            Gpu(name=nvml.nvmlDeviceGetName(h), arch=Arch(*nvml.nvmlDeviceGetCudaComputeCapability(h)))
            for h in (handles[n] for n in shown)
        )
        cuda = nvml.nvmlSystemGetCudaDriverVersion()
        driver = Driver(
            find_version(nvml.nvmlSystemGetDriverVersion()), (cuda // 1000, cuda % 1000 // 10), gpus
        )
        nvml.nvmlShutdown()
    except nvml.NVMLError:
        return Driver()
    return driver


def probe_driver() -> Driver:
    """A hung driver never answers, so the query runs in a thread that can be abandoned."""
    answers: list[Driver] = []
    asking = threading.Thread(target=lambda: answers.append(_ask_nvml()), daemon=True)
    asking.start()
    asking.join(PROBE_SECONDS)
    return answers[0] if answers else Driver()

"""The cores and memory that this process may really use."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"\s*[0-9]+\s*", text) else None


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """This process's cgroups (version 1 or 2) and their parents, whose limits also apply."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            yield from (mount / part for part in (relative, *relative.parents))


def usable_cores(root: Path = _ROOT) -> int:
    slurm = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    limits = [len(os.sched_getaffinity(0)), _number(slurm)]
    for group in _cgroups("cpu", root):
        words = _read(group / "cpu.max").split()
        words = words or [_read(group / "cpu.cfs_quota_us"), _read(group / "cpu.cfs_period_us")]
        quota, period = _number(words[0]), _number(words[-1])
        if quota and period:
            limits.append(math.ceil(quota / period))
    return min(filter(None, limits))


def usable_memory(root: Path = _ROOT, *, used: int = 0) -> int | None:
    """What is still free. `used` is what the build uses now, which only Slurm's limit does not reflect."""
    available = re.search(r"^MemAvailable:\s*(\d+) kB", _read(root / "proc/meminfo"), re.MULTILINE)
    limits = [int(available[1]) << 10] if available else []
    for group in _cgroups("memory", root):
        # Above memory.high, the kernel swaps and throttles.
        files = ("memory.max", "memory.high", "memory.limit_in_bytes")
        if limit := min(filter(None, (_number(_read(group / name)) for name in files)), default=None):
            # The kernel can reclaim file pages, except for those of a tmpfs.
            stat = _read(group / "memory.stat")
            names = "total_rss|total_shmem" if "total_rss" in stat else "anon|shmem"
            limits.append(
                max(0, limit - sum(map(int, re.findall(rf"^(?:{names}) (\d+)", stat, re.MULTILINE))))
            )
    per_node, per_core = (_number(os.environ.get(f"SLURM_MEM_PER_{unit}", "")) for unit in ("NODE", "CPU"))
    if per_node or per_core:
        limits.append(max(0, ((per_node or (per_core or 0) * usable_cores(root)) << 20) - used))
    return min(limits, default=None)

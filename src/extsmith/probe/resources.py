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


def usable_memory(root: Path = _ROOT) -> int | None:
    available = re.search(r"^MemAvailable:\s*(\d+) kB", _read(root / "proc/meminfo"), re.MULTILINE)
    limits = [int(available[1]) << 10] if available else []
    for group in _cgroups("memory", root):
        limit = _number(_read(group / "memory.max") or _read(group / "memory.limit_in_bytes"))
        if limit:
            # The kernel can reclaim file pages, so only anonymous memory counts as used.
            used = re.search(r"^(?:anon|total_rss) (\d+)", _read(group / "memory.stat"), re.MULTILINE)
            limits.append(max(0, limit - (int(used[1]) if used else 0)))
    per_node, per_core = (_number(os.environ.get(f"SLURM_MEM_PER_{unit}", "")) for unit in ("NODE", "CPU"))
    if per_node or per_core:
        limits.append((per_node or (per_core or 0) * usable_cores(root)) << 20)
    return min(limits, default=None)

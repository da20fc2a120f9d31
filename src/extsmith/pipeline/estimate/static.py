"""The model of a compile's cost, from static analysis. Its coefficients are in compile_costs.toml."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import lru_cache
from typing import Any

from extsmith.cxx.external_headers import is_system_header, library_of
from extsmith.cxx.lexer import Scan, ScanItem
from extsmith.cxx.walk import MAYBE, Walk
from extsmith.knowledge.files import table
from extsmith.knowledge.libraries import belongs
from extsmith.model.estimate import FileCost
from extsmith.pipeline.estimate.kernels import KernelSizes

GB = 1 << 30
_MAX_KERNEL_TOKENS = 10**12


@lru_cache(maxsize=8192)
def _rows_matching(section: str, header: str) -> frozenset[int]:
    rows = enumerate(table("compile_costs")[section])
    return frozenset(number for number, row in rows if re.fullmatch(row["pattern"], header))


def _rows_for(section: str, headers: set[str]) -> list[dict[str, Any]]:
    numbers = {number for header in headers for number in _rows_matching(section, header)}
    return [table("compile_costs")[section][number] for number in sorted(numbers)]


def _is_unconditional(scan: Scan | None, include: ScanItem) -> bool:
    before = [item.kind for item in scan.items[: scan.item_at(include.start)]] if scan else []
    return before.count("if") == before.count("endif")


class CostModel:
    def __init__(self, walk: Walk, *, is_fast: bool, for_rocm: bool) -> None:
        self._walk = walk
        self._is_fast = is_fast
        self._kernels = KernelSizes()
        # For each file, its headers as they are spelled, with their paths if they are the project's own.
        self._includes: dict[str, dict[str, str | None]] = defaultdict(dict)
        self._lacking: set[str] = set()
        for (includer, header), path in walk.included.items():
            self._includes[includer][header] = None if _rows_matching("libraries", header) else path
        for include, level in walk.external_includes.items():
            if level >= MAYBE:
                self._includes[include.path][header := include.item.subject] = None
                if belongs(header, "rocm-header"):
                    is_known = for_rocm
                else:
                    is_known = bool(
                        library_of(header) or is_system_header(header) or _rows_matching("libraries", header)
                    )
                if not is_known and _is_unconditional(walk.scans[include.path], include.item):
                    self._lacking.add(include.path)

    def cost_of(self, path: str) -> FileCost:
        """For one GPU architecture."""
        is_gpu = path.endswith((".cu", ".hip"))
        files, outside = self._reached_from(path)
        base = _rows_for("headers", outside | {""})[0]["gpu" if is_gpu else "host"]
        seconds, memory_gb = base["seconds"][self._is_fast], base["memory_gb"][self._is_fast]
        if is_gpu:
            libraries, kernels = _rows_for("libraries", outside), table("compile_costs")["kernels"]
            scans = list(filter(None, map(self._walk.scans.get, files)))
            size = min(self._kernels.of(scans[0], scans[1:]), _MAX_KERNEL_TOKENS) if scans else 0
            device = min(kernels["seconds"] * (size / 1000) ** kernels["exponent"], kernels["max_seconds"])
            seconds += device + sum(library["seconds"] for library in libraries)
            memory_gb += device * kernels["memory_gb_per_second"]
            memory_gb += sum(library["memory_gb"] for library in libraries)
        return FileCost(
            path=path, cpu_seconds=seconds, memory=int(memory_gb * GB), archs=int(is_gpu), basis="model"
        )

    def lacks_a_header(self, path: str) -> bool:
        """True for a file that is meant for another platform or framework."""
        return not self._lacking.isdisjoint(self._reached_from(path)[0])

    def _reached_from(self, path: str) -> tuple[list[str], set[str]]:
        """The project's own files, and the headers of libraries."""
        files, seen, outside = [path], {path}, set()
        for file in files:
            for header, found in self._includes[file].items():
                if not found:
                    outside.add(header)
                elif found not in seen:
                    seen.add(found)
                    files.append(found)
        return files, outside

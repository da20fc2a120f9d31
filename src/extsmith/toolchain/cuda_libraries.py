"""Which of CUDA's maths libraries a build needs. Their archives are twenty times the size of nvcc's."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from extsmith.cxx.includes import include_lines
from extsmith.knowledge.files import table
from extsmith.model.environment import Torch
from extsmith.model.needs import Needs
from extsmith.probe.cuda import TORCH_LIBRARY_HEADERS, libraries_missing_from

# Only torch headers with such names include a maths library's header.
_GPU_HEADER = re.compile(r"cuda|cudnn|THC|gpu", re.IGNORECASE)


def _with_torch_includes(includes: Iterable[str], folder: Path) -> set[str]:
    """Adds the headers that torch's headers include in turn."""
    seen = set(includes)
    waiting = list(seen)
    while waiting:
        name = waiting.pop()
        files = (folder / name, folder / "THC" / name) if _GPU_HEADER.search(name) else ()
        for file in (path for path in files if path.is_relative_to(folder) and ".." not in path.parts):
            try:
                content = file.read_bytes()
            except (OSError, ValueError):
                continue
            found = {line.header for line in include_lines(content)} - seen
            seen |= found
            waiting += found
    return seen


def libraries_wanted(needs: Needs, torch: Torch | None) -> tuple[str, ...]:
    """Those that torch's own dependencies do not supply. For unknown source, those of ATen's CUDAContext.h."""
    if not torch or not torch.root or not torch.cuda:
        return ()
    known, headers = table("cuda_archives"), set(TORCH_LIBRARY_HEADERS)
    rows = known["libraries"]
    if needs.includes is not None:
        headers = _with_torch_includes(needs.includes, torch.root / "include")
        if "cmake" in needs.build_tools and needs.uses_torch:
            headers |= {rows[name]["header"] for name in known["of_torchs_cmake_files"]}
    return tuple(
        name
        for name in libraries_missing_from(torch.cuda_include_dirs)
        if any(header.startswith(tuple(rows[name]["prefixes"])) for header in headers)
    )

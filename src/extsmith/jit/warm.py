"""`cache warm`: does now the preparation that the fast compile would do once it had been used a few times."""

from __future__ import annotations

import os
from dataclasses import replace

from extsmith.build.shell import run_command
from extsmith.compile.fast.settings import PREPARE_VARIABLE
from extsmith.machine.python import find_python
from extsmith.model.errors import BlockedError
from extsmith.store.settings import Settings

# Real loads, so that what is prepared has exactly the flags that this torch's JIT passes.
_LOADS = """
import os, tempfile, torch
from concurrent.futures import ThreadPoolExecutor
from torch.utils.cpp_extension import load_inline

def load(level, with_cuda):
    flags = [] if level == "0" else ["-O" + level]
    body = "torch::Tensor warm(torch::Tensor x) { return x + 1; }"
    sources = {"cpp_sources": body}
    if with_cuda:
        kernel = "#include <ATen/cuda/CUDAContext.h>\\n__global__ void kernel() {}\\n"
        sources = {"cpp_sources": "torch::Tensor warm(torch::Tensor x);", "cuda_sources": kernel + body}
    with tempfile.TemporaryDirectory() as folder:
        name = "warm%s%d" % (level, with_cuda)
        load_inline(name, functions=["warm"], extra_cflags=flags, extra_cuda_cflags=flags, build_directory=folder, **sources)

with ThreadPoolExecutor() as pool:
    loads = [pool.submit(load, level, cuda) for level in "30" for cuda in {False, "CUDACXX" in os.environ}]
    for each in loads:
        each.result()
"""


def warm(settings: Settings) -> None:
    os.environ[PREPARE_VARIABLE] = "1"
    command = [str(find_python(settings.python)), "-c", _LOADS]
    status, failure = run_command(command, replace(settings, no_object_cache=True, plain=False))
    if status:
        raise failure or BlockedError("inconclusive", "the loads that warm the cache failed, as shown above")

"""`cache warm`: does now the preparation that the fast compile would do once it had been used a few times."""

from __future__ import annotations

import os
from dataclasses import replace

from extsmith.build.shell import run_command
from extsmith.compile.fast.settings import PREPARE_VARIABLE
from extsmith.guest import jit as client
from extsmith.machine.python import find_python
from extsmith.model.errors import BlockedError
from extsmith.store.settings import Settings

# Real loads, so that what is prepared has exactly the flags that this torch's JIT passes.
# The client is imported by path: the target may lack extsmith, and what torch.utils.cpp_extension imports.
_LOADS = """
import importlib.util, os, sys, tempfile, torch
from concurrent.futures import ThreadPoolExecutor

sys.modules["client"] = importlib.util.module_from_spec(importlib.util.spec_from_file_location("client", sys.argv[1]))
from client.api import call

def load(level, with_cuda):
    flags = [] if level == "0" else ["-O" + level]
    body = "torch::Tensor warm(torch::Tensor x) { return x + 1; }"
    sources = {"cpp_sources": body}
    if with_cuda:
        kernel = "#include <ATen/cuda/CUDAContext.h>\\n__global__ void kernel() {}\\n"
        sources = {"cpp_sources": "torch::Tensor warm(torch::Tensor x);", "cuda_sources": kernel + body}
    with tempfile.TemporaryDirectory() as folder:
        options = dict(functions=["warm"], extra_cflags=flags, extra_cuda_cflags=flags, build_directory=folder)
        call("load_inline", ("warm%s%d" % (level, with_cuda),), dict(options, **sources))

with ThreadPoolExecutor() as pool:
    loads = [pool.submit(load, level, cuda) for level in "30" for cuda in {False, "CUDACXX" in os.environ}]
    for each in loads:
        each.result()
"""


def warm(settings: Settings) -> None:
    os.environ[PREPARE_VARIABLE] = "1"
    command = [str(find_python(settings.python)), "-c", _LOADS, client.__file__]
    status, failure = run_command(command, replace(settings, no_object_cache=True, plain=False))
    if status:
        raise failure or BlockedError("inconclusive", "the loads that warm the cache failed, as shown above")

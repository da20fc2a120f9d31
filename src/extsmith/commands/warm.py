"""`cache warm`: prepares the fast compile now, which otherwise happens after it has been used a few times."""

from __future__ import annotations

from dataclasses import replace

from extsmith import guest
from extsmith.commands.run import run_command
from extsmith.compile.fast.settings import PREPARE_VARIABLE
from extsmith.model.errors import BlockedError
from extsmith.probe.python import find_python
from extsmith.system.settings import Settings

# Real loads, so that what is prepared has exactly the flags that this torch's JIT passes.
# The client is imported by path: the target may lack extsmith, and what torch.utils.cpp_extension imports.
_LOADS = """
import importlib.util, os, sys, tempfile, torch
from concurrent.futures import ThreadPoolExecutor

sys.modules["guest"] = importlib.util.module_from_spec(importlib.util.spec_from_file_location("guest", sys.argv[1]))
from guest.jit.api import call

BODY = "at::Tensor warm(at::Tensor x) { return x + 1; }"

def load(level, kind):
    flags = [] if level == "0" else ["-O" + level]
    with tempfile.TemporaryDirectory() as folder:
        options = dict(name="warm_" + kind + level, extra_cflags=flags, extra_cuda_cflags=flags, build_directory=folder)
        if kind == "inline":
            call("load_inline", (), dict(options, cpp_sources=BODY, functions=["warm"]))
            return
        if kind == "inline_cu":
            sources = dict(cpp_sources="at::Tensor warm(at::Tensor);", cuda_sources="#include <torch/extension.h>\\n" + BODY)
            call("load_inline", (), dict(options, functions=["warm"], **sources))
            return
        source = os.path.join(folder, "warm." + kind)
        with open(source, "w") as file:
            file.write("#include <torch/types.h>\\n" + "#include <ATen/cuda/CUDAContext.h>\\n" * (kind == "cu") + BODY)
        call("load", (), dict(options, sources=[source], is_python_module=False))

kinds = ["inline", "cpp"] + ["cu", "inline_cu"] * ("CUDACXX" in os.environ)
with ThreadPoolExecutor() as pool:
    for future in [pool.submit(load, level, kind) for kind in kinds for level in "30"]:
        future.result()
"""


def warm(settings: Settings) -> None:
    settings = settings.with_variables({PREPARE_VARIABLE: "all"})
    command = [str(find_python(settings.python)), "-c", _LOADS, guest.__file__]
    _, status, failure = run_command(command, replace(settings, no_object_cache=True, plain=False))
    if status:
        raise failure or BlockedError("inconclusive", "the loads that warm the cache failed, as shown above")

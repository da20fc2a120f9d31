"""Prunes a new CUDA source's headers for its kernels alone, ahead of the first edit, on cores that are idle."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from extsmith.compile.fast.nvcc_steps import NvccPasses, stub_of
from extsmith.compile.fast.preprocessor import read_text
from extsmith.compile.fast.pruning.kernels_only import pruned_for_kernels
from extsmith.compile.fast.settings import INTERACTIVE_VARIABLE, FastSettings
from extsmith.compile.fast.stubs import Registered
from extsmith.compile.fast.user_code import UserCode

_LOWEST_PRIORITY = 19


def _prune(code: UserCode, stub: str, settings: FastSettings, kind: str) -> None:
    os.nice(_LOWEST_PRIORITY)
    with suppress(Exception):  # the edit will meet the same error, and handle it
        pruned_for_kernels(code.with_only(Registered.of(read_text(stub)).expressions), settings, kind)


@contextmanager
def preparing_next_edit(plan: NvccPasses, codes: list[UserCode], settings: FastSettings) -> Iterator[None]:
    """Run the host compiler in the block. What is unfinished at its end is given up."""
    host_code = codes[plan.passes.index(plan.host_pass)]
    with ExitStack() as stack:
        if INTERACTIVE_VARIABLE in os.environ and len(plan.device_passes) == 1 and host_code.bodies:
            for code in codes:
                kind = "cuda" if code is host_code else "device"
                arguments = (code, stub_of(plan.device_passes[0]), settings, kind)
                process = multiprocessing.get_context("fork").Process(target=_prune, args=arguments)
                process.start()
                stack.callback(process.join)
                stack.callback(process.kill)
        yield

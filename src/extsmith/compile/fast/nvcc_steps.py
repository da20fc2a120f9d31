"""Groups the steps that nvcc would run into passes, which can run in parallel."""

from __future__ import annotations

import os
from typing import NamedTuple

from extsmith.compile.fast.settings import FastCompileError
from extsmith.compile.nvcc_plan import Step, device_architecture, plan_of
from extsmith.cxx.arguments import has_option, last_value, option_values


class NvccPasses(NamedTuple):
    # One for the host code and one for each architecture: a preprocessor run, then the steps that read its output.
    passes: list[list[Step]]
    host_pass: list[Step]  # the preprocessor and cudafe++
    final_steps: list[Step]
    host_compile: Step
    host_source: str  # which cudafe++ writes
    module_id_file: str | None  # every pass reads it. We write it, so that no pass has to wait for another
    variables: dict[str, str]
    warnings: bytes


def passes_of(command: list[str], scratch: str) -> NvccPasses:
    try:
        plan = plan_of(command, {**os.environ, "TMPDIR": scratch})
    except ValueError as error:
        raise FastCompileError(str(error)) from None
    passes: list[list[Step]] = []
    final_steps: list[Step] = []
    module_id_files = []
    for planned in plan.steps:
        step = [word for word in planned if word != "--gen_module_id_file"]
        module_id_files += option_values(step, "--module_id_file_name")
        if has_option(step, "-E"):
            passes.append([step])
        else:
            producers = (
                steps for steps in passes if any(last_value(earlier, "-o") in step for earlier in steps)
            )
            next(producers, final_steps).append(step)
    host_passes = [steps for steps in passes if device_architecture(steps[0]) is None]
    sources = option_values(host_passes[0][-1], "--gen_c_file_name") if len(host_passes) == 1 else []
    compiles = [step for step in final_steps if has_option(step, "-c") and sources and sources[0] in step]
    if len(compiles) != 1 or len(host_passes[0]) != 2:
        raise FastCompileError("nvcc's steps were not understood")
    module_id_file = next(iter(module_id_files), None)
    return NvccPasses(
        passes,
        host_passes[0],
        final_steps,
        compiles[0],
        sources[0],
        module_id_file,
        plan.variables,
        plan.warnings,
    )

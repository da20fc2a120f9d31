"""Sorts the steps that nvcc would take into those that can run side by side."""

from __future__ import annotations

import os
from typing import NamedTuple

from extsmith.compile.fast.settings import ShortcutError
from extsmith.compile.flags import take_option
from extsmith.compile.nvcc_plan import plan_of

Step = list[str]


class Steps(NamedTuple):
    # One for the host's side and one for each architecture: a preprocessor's run, then what reads its output.
    lanes: list[list[Step]]
    host_lane: list[Step]  # the preprocessor and cudafe++
    last: list[Step]
    host_compile: Step
    host_source: str  # which cudafe++ writes
    module_id_file: str | None  # which every lane reads, and none now writes
    variables: dict[str, str]
    warnings: bytes


def output_of(step: Step) -> str | None:
    return next(iter(take_option(step, ("-o",))[1]), None)


def steps_of(command: list[str], scratch: str) -> Steps:
    try:
        plan = plan_of(command, {**os.environ, "TMPDIR": scratch})
    except ValueError as error:
        raise ShortcutError(str(error)) from None
    lanes: list[list[Step]] = []
    last: list[Step] = []
    module_id_files = []
    for planned in plan.steps:
        step = [word for word in planned if word != "--gen_module_id_file"]
        module_id_files += take_option(step, ("--module_id_file_name",))[1]
        if "-E" in step:
            lanes.append([step])
        else:
            feeding = (lane for lane in lanes if any(output_of(each) in step for each in lane))
            next(feeding, last).append(step)
    of_the_host = [lane for lane in lanes if not any(word.startswith("-D__CUDA_ARCH__=") for word in lane[0])]
    sources = take_option(of_the_host[0][-1], ("--gen_c_file_name",))[1] if len(of_the_host) == 1 else []
    compiles = [step for step in last if "-c" in step and sources and sources[0] in step]
    if len(compiles) != 1 or len(of_the_host[0]) != 2:
        raise ShortcutError("nvcc's steps were not understood")
    module_id_file = next(iter(module_id_files), None)
    return Steps(
        lanes, of_the_host[0], last, compiles[0], sources[0], module_id_file, plan.variables, plan.warnings
    )

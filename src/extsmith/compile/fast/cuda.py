"""The fast compile with nvcc: its steps are run here, side by side, and each pass's text is shaken."""

from __future__ import annotations

import hashlib
import multiprocessing
import os
import re
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from extsmith.compile.depfile import Headers, take_depfile
from extsmith.compile.fast import preprocessed
from extsmith.compile.fast.bodies import RemovableBodies
from extsmith.compile.fast.code_flags import refuse_unsafe_flags, without_preprocessing
from extsmith.compile.fast.host import FEWER_COLLECTIONS
from extsmith.compile.fast.inline_object import Compiled, InlineObject, finish, shaken_beside
from extsmith.compile.fast.nvcc_steps import Step, Steps, output_of, steps_of
from extsmith.compile.fast.prefix_cache import preprocess
from extsmith.compile.fast.preprocessor import Preprocessor
from extsmith.compile.fast.recipe import HostCommand
from extsmith.compile.fast.settings import FlagError
from extsmith.compile.fast.tools import run_step
from extsmith.compile.fast.unit import FastCompileInput
from extsmith.compile.flags import can_be_shaken

_MAX_LANES_AT_ONCE = 3


def _module_id(unit: FastCompileInput) -> str:
    """In nvcc's own form. It tells one file's private symbols from another's, and every pass must agree on it."""
    name = re.sub(r"\W", "_", os.path.basename(unit.source), flags=re.ASCII)
    digest = hashlib.sha1(
        ascii([os.getcwd(), unit.arguments]).encode() + Path(unit.source).read_bytes()
    ).hexdigest()
    return f"_{digest[:8]}_{len(name)}_{name}_{digest[8:16]}"


def _run(steps: list[Step], variables: dict[str, str], messages: bytes) -> subprocess.CompletedProcess[bytes]:
    done = subprocess.CompletedProcess[bytes]([], 0)
    for step in steps:
        done = run_step(step, variables)
        messages += done.stderr
        if done.returncode:
            break
    done.stderr = messages
    return done


def _recipe(unit: FastCompileInput, steps: Steps) -> HostCommand:
    """From nvcc's own steps, which show what its options and variables amount to."""
    preprocessing, cudafe = steps.host_lane
    cpp = Preprocessor.of(preprocessing, unit.source, steps.variables, unit.scratch)
    command = without_preprocessing(steps.host_compile, steps.host_source)
    return HostCommand.of(cpp, command, [word for word in cudafe if word != output_of(preprocessing)])


def _run_lane(
    unit: FastCompileInput, steps: Steps, lane: list[Step]
) -> tuple[subprocess.CompletedProcess[bytes], Headers, InlineObject | None]:
    first, settings, companion = lane[0], unit.settings, None
    cpp = Preprocessor.of(first, unit.source, steps.variables, unit.scratch)
    whole = preprocess(cpp, unit.source, settings)
    if lane == steps.host_lane:
        text, companion = shaken_beside(unit, whole, _recipe(unit, steps), "cuda")
    else:  # no host code comes of this pass
        text = preprocessed.shaken(whole.text, settings, "device", RemovableBodies(settings.torch))
    preprocessed.write(output_of(first) or "", text)
    return _run(lane[1:], steps.variables, whole.messages), whole.headers, companion


def compile_cuda(unit: FastCompileInput) -> Compiled:
    begun = time.monotonic()
    arguments, depfile = take_depfile(unit.arguments, unit.output)
    steps = steps_of([unit.compiler, *arguments], unit.scratch)
    # The steps also show what came from NVCC_APPEND_FLAGS or an options file.
    refuse_unsafe_flags([*steps.host_compile, *steps.host_lane[1]])
    if not can_be_shaken([*arguments, *without_preprocessing(steps.host_compile[1:], steps.host_source)]):
        raise FlagError("its flags keep unused code")
    if steps.module_id_file:
        Path(steps.module_id_file).write_text(_module_id(unit))
    at_once = min(len(steps.lanes), _MAX_LANES_AT_ONCE)
    with ProcessPoolExecutor(at_once, multiprocessing.get_context("fork")) as pool:
        lanes = list(pool.map(partial(_run_lane, unit, steps), steps.lanes))
    companion = next((each for _, _, each in lanes if each), None)
    if not (done := next((done for done, _, _ in lanes if done.returncode), None)):
        if depfile:
            depfile.write(unit.source, [headers for _, headers, _ in lanes])
        tuning = FEWER_COLLECTIONS if unit.settings.is_gcc else ()
        last = [[*step, *tuning] if step == steps.host_compile else step for step in steps.last]
        done = _run(last, steps.variables, steps.warnings + b"".join(done.stderr for done, _, _ in lanes))
    if not done.returncode:
        finish(unit, _recipe(unit, steps), companion, time.monotonic() - begun)
    return Compiled(done, steps.host_compile, steps.variables, companion)

"""The fast compile with gcc or clang: preprocess, then compile beside the core, or shake and compile."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from contextlib import suppress

from extsmith.compile.depfile import take_depfile
from extsmith.compile.fast import preprocessed
from extsmith.compile.fast.code_flags import refuse_unsafe_flags, without_preprocessing
from extsmith.compile.fast.inline_object import Compiled, finish, merge_into, shaken_beside
from extsmith.compile.fast.pch import PrecompiledHeader, core_for
from extsmith.compile.fast.prefix_cache import preprocess
from extsmith.compile.fast.preprocessor import Preprocessed, Preprocessor
from extsmith.compile.fast.recipe import HostCommand
from extsmith.compile.fast.settings import FlagError
from extsmith.compile.fast.tools import run_step
from extsmith.compile.fast.unit import FastCompileInput

FEWER_COLLECTIONS = ("--param=ggc-min-heapsize=524288",)  # kB. Most shaken files then need none
_NO_COLLECTION = "--param=ggc-min-heapsize=1048576"  # one would touch every page of the core


def _compiling(unit: FastCompileInput, text: str) -> list[str]:
    file = os.path.join(unit.scratch, os.path.splitext(os.path.basename(unit.source))[0] + ".ii")
    preprocessed.write(file, text)
    return ["-Wfatal-errors", file, "-o", unit.output]


def _beside_the_core(
    unit: FastCompileInput, whole: Preprocessed, core: PrecompiledHeader, command: list[str]
) -> Compiled | None:
    """Whether the core is enough is worked out while the compiler runs."""
    words = [*command, _NO_COLLECTION, "-fpch-preprocess", *_compiling(unit, core.text_for(whole))]
    with subprocess.Popen(words, stderr=subprocess.PIPE) as process:
        is_enough = False
        try:
            is_enough = core.is_enough_for(whole, unit.settings)
        finally:
            if not is_enough:
                _stop(process)
        messages = process.communicate()[1]
    if process.returncode or not is_enough:
        return None
    merge_into(unit, core.companion)
    step = [*command, *_compiling(unit, core.spelt_out_for(whole))] if unit.settings.audit else words
    done = subprocess.CompletedProcess(words, 0, None, messages)
    return Compiled(done, step, os.environ, core.companion, is_on_core=True)


def _stop(driver: subprocess.Popen[bytes]) -> None:
    """Its children first, which would otherwise go on, and hold its pipe open."""
    with suppress(OSError), open(f"/proc/{driver.pid}/task/{driver.pid}/children") as children:
        for child in children.read().split():
            os.kill(int(child), signal.SIGTERM)


def _shaken(unit: FastCompileInput, whole: Preprocessed, command: list[str], recipe: HostCommand) -> Compiled:
    text, companion = shaken_beside(unit, whole, recipe, "host")
    step = [*command, *(FEWER_COLLECTIONS if unit.settings.is_gcc else ()), *_compiling(unit, text)]
    begun = time.monotonic()
    done = run_step(step)
    if not done.returncode:
        finish(unit, recipe, companion, time.monotonic() - begun)
    return Compiled(done, step, os.environ, companion)


def compile_host(unit: FastCompileInput) -> Compiled:
    arguments, depfile = take_depfile(unit.arguments, unit.output)
    cpp = Preprocessor.of([unit.compiler, *arguments], unit.source, os.environ, unit.scratch)
    refuse_unsafe_flags(arguments)
    if set(cpp.values("-x")) - {"c++"}:
        raise FlagError("it is not compiled as C++")
    whole = preprocess(cpp, unit.source, unit.settings)
    if depfile:
        depfile.write(unit.source, [whole.headers])
    command = [unit.compiler, *without_preprocessing(arguments, unit.source)]
    recipe = HostCommand.of(cpp, command)
    core = core_for(unit, whole, recipe)
    compiled = (core and _beside_the_core(unit, whole, core, command)) or _shaken(
        unit, whole, command, recipe
    )
    compiled.done.stderr = whole.messages + compiled.done.stderr
    return compiled

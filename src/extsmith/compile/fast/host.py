"""The fast compile with gcc or clang: preprocess, then compile beside the core, or shake and compile."""

from __future__ import annotations

import os
import signal
import subprocess
from contextlib import suppress

from extsmith.compile.depfile import take_depfile
from extsmith.compile.fast import preprocessed
from extsmith.compile.fast.companion import Companion, merge_into, shaken_beside, with_companion
from extsmith.compile.fast.core import Core, core_for
from extsmith.compile.fast.preamble import preprocess
from extsmith.compile.fast.preprocessor import Preprocessed, Preprocessor
from extsmith.compile.fast.tools import run_step
from extsmith.compile.fast.unit import Unit
from extsmith.compile.flags import take_option

FEWER_COLLECTIONS = ("--param=ggc-min-heapsize=524288",)  # kB. Most shaken files then need none
_NO_COLLECTION = "--param=ggc-min-heapsize=1048576"  # one would touch every page of the core
_PREPROCESSOR_ONLY = ("-I", "-D", "-U", "-isystem", "-iquote", "-idirafter", "-include", "-imacros")
_Done = subprocess.CompletedProcess[bytes]


def _without_preprocessing(arguments: list[str], source: str) -> list[str]:
    """Less the source, the output and all that only the preprocessor reads."""
    rest, _ = take_option(arguments, (*_PREPROCESSOR_ONLY, "-o", "-x"))
    return [word for word in rest if word != source and not word.startswith((*_PREPROCESSOR_ONLY, "-Wp,"))]


def _compiling(unit: Unit, text: str) -> list[str]:
    file = os.path.join(unit.scratch, os.path.splitext(os.path.basename(unit.source))[0] + ".ii")
    preprocessed.write(file, text)
    return ["-Wfatal-errors", file, "-o", unit.output]


def _beside_the_core(unit: Unit, whole: Preprocessed, core: Core, command: list[str]) -> _Done | None:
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
    return subprocess.CompletedProcess(words, 0, None, messages)


def _stop(driver: subprocess.Popen[bytes]) -> None:
    """Its children first, which would otherwise go on, and hold its pipe open."""
    with suppress(OSError), open(f"/proc/{driver.pid}/task/{driver.pid}/children") as children:
        for child in children.read().split():
            os.kill(int(child), signal.SIGTERM)


def _shaken(unit: Unit, whole: Preprocessed, command: list[str]) -> _Done:
    def compile_(companion: Companion | None) -> _Done:
        text = shaken_beside(whole.text, companion, unit.settings, "host")
        words = [*command, *(FEWER_COLLECTIONS if unit.settings.is_gcc else ()), *_compiling(unit, text)]
        return run_step(words)

    return with_companion(unit, compile_)


def compile_host(unit: Unit) -> _Done:
    arguments, depfile = take_depfile(unit.arguments, unit.output)
    cpp = Preprocessor.of([unit.compiler, *arguments], unit.source, os.environ, unit.scratch)
    whole = preprocess(cpp, unit.source, unit.settings)
    if depfile:
        depfile.write(unit.source, [whole.headers])
    command = [unit.compiler, *_without_preprocessing(arguments, unit.source)]
    core = None if unit.alone else core_for(unit, cpp, whole, command)
    done = core and _beside_the_core(unit, whole, core, command)
    done = done or _shaken(unit, whole, command)
    done.stderr = whole.messages + done.stderr
    return done

"""The fast compile with gcc or clang: preprocess, shake, and compile what is left."""

from __future__ import annotations

import os
import subprocess

from extsmith.compile.fast import preprocessed
from extsmith.compile.fast.companion import shaken_beside
from extsmith.compile.fast.depfile import take_depfile
from extsmith.compile.fast.preamble import preprocess
from extsmith.compile.fast.preprocessor import Preprocessor
from extsmith.compile.fast.settings import MAY_OPTIMISE
from extsmith.compile.fast.tools import run_step
from extsmith.compile.fast.unit import Unit
from extsmith.compile.flags import take_option

FEWER_COLLECTIONS = ("--param=ggc-min-heapsize=524288",)  # kB. Most shaken files then need none
# It costs little time. The rest keeps what unoptimised code happens to give on overflow, in rounding, and where
# a function lacks its `return`. The preprocessor is not told, so the text is the same.
_CAUTIOUS_OPTIMISATION = ("-O1", "-fwrapv", "-ffp-contract=off", "-Werror=return-type")
_PREPROCESSOR_ONLY = ("-I", "-D", "-U", "-isystem", "-iquote", "-idirafter", "-include", "-imacros")


def _without_preprocessing(arguments: list[str], source: str) -> list[str]:
    """Less the source, the output and all that only the preprocessor reads."""
    rest, _ = take_option(arguments, (*_PREPROCESSOR_ONLY, "-o", "-x"))
    return [word for word in rest if word != source and not word.startswith((*_PREPROCESSOR_ONLY, "-Wp,"))]


def compile_host(unit: Unit) -> subprocess.CompletedProcess[bytes]:
    settings, source = unit.settings, unit.source
    arguments, depfile = take_depfile(unit.arguments, unit.output)
    cpp = Preprocessor.of([unit.compiler, *arguments], source, os.environ, unit.scratch)
    text, headers, warnings = preprocess(cpp, source, settings)
    shaken = os.path.join(unit.scratch, os.path.splitext(os.path.basename(source))[0] + ".ii")
    preprocessed.write(shaken, shaken_beside(text, unit.companion, settings, "host"))
    if depfile:
        depfile.write(source, [headers])
    flags = [*_without_preprocessing(arguments, source), "-Wfatal-errors"]
    flags += FEWER_COLLECTIONS if settings.is_gcc else ()
    command = [unit.compiler, *flags, shaken, "-o", unit.output]
    optimising = _CAUTIOUS_OPTIMISATION if MAY_OPTIMISE in arguments else ()
    done = run_step([*command, *optimising])
    if optimising and done.returncode and b"return-type" in done.stderr:
        done = run_step(command)
    done.stderr = warnings + done.stderr
    return done

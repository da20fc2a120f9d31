"""An object file with torch's and pybind11's common inline functions, compiled once.

It is like one more file of the project that includes the same headers: the linker already takes an inline
function from any file that has it. So a file may leave out a function whose text is the same in the companion.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from extsmith.compile.events import tell
from extsmith.compile.fast import preprocessed
from extsmith.compile.fast.bodies import Bodies
from extsmith.compile.fast.settings import PREPARE_VARIABLE, FastSettings, ShortcutError
from extsmith.compile.fast.symbols import global_symbols
from extsmith.compile.fast.unit import Unit
from extsmith.compile.flags import host_flags_of
from extsmith.store.files import partial_prefix, read_json, write_json

SEED = os.path.join(os.path.dirname(__file__), "seed.cpp")
# Preparing costs about as much as this many compiles save.
_SLOW_COMPILES_BEFORE_PREPARING = {"-O0": 3, "-O3": 12}
_SLOW_SECONDS = 4
_ITS_MACROS = "(NDEBUG|_GLIBCXX|_?PYBIND11|_?Py_|C10_|USE_C10|STRIP_ERROR)"
_BEARS_ON_IT = re.compile(f"-[DU]{_ITS_MACROS}|-fvisibility")
_SET_BEFORE_AN_INCLUDE = re.compile(rf"#\s*(define|undef)\s+{_ITS_MACROS}.*?#\s*include", re.DOTALL)
_RULES_IT_OUT = re.compile(
    r"-f(sanitize|no-rtti|no-exceptions|pack-struct|abi-|short-|lto|instrument|single-prec|un?signed-char)|-(m32|pg|dc|rdc|dlto)\b"
)


class Companion(NamedTuple):
    path: str
    functions: frozenset[str]
    layouts: dict[str, str]


def flags_for(arguments: list[str]) -> list[str] | None:
    """Those of a companion that suits a compile. None if none can."""
    flags = host_flags_of(arguments)
    if any(map(_RULES_IT_OUT.match, flags)):
        return None
    levels = [flag for flag in flags if flag.startswith("-O")]
    standards = [found[1] for flag in flags if (found := re.fullmatch(r"--?std=(?:c|gnu)\+\+(\w+)", flag))]
    level = "-O3" if levels and levels[-1] != "-O0" else "-O0"  # never below the user's
    return [
        level,
        *(f"-std=c++{each}" for each in standards[-1:]),
        *sorted(set(filter(_BEARS_ON_IT.match, flags))),
    ]


def _stem(arguments: list[str], settings: FastSettings) -> tuple[str, list[str]] | None:
    """The name of the companion that suits a compile, and its flags."""
    if not (flags := flags_for(arguments)):
        return None
    name = hashlib.sha1(ascii([flags, settings.torch]).encode()).hexdigest()[:16]
    return os.path.join(settings.folder, f"companion-{name}"), flags


def _note_its_lack(arguments: list[str], settings: FastSettings, seconds: float) -> None:
    if seconds >= _SLOW_SECONDS and (found := _stem(arguments, settings)):
        with suppress(OSError), open(f"{found[0]}.uses", "a") as uses:
            uses.write(".")


def _companion_for(arguments: list[str], settings: FastSettings) -> Companion | None:
    """None until enough slow compiles have lacked one for it to be worth preparing."""
    if not (found := _stem(arguments, settings)):
        return None
    stem, flags = found
    if not os.path.exists(f"{stem}.json"):
        with suppress(OSError), open(f"{stem}.uses", "a") as uses:
            asked = bool(os.environ.get(PREPARE_VARIABLE))
            if asked or uses.tell() >= _SLOW_COMPILES_BEFORE_PREPARING[flags[0]]:
                fcntl.flock(uses, fcntl.LOCK_EX | (0 if asked else fcntl.LOCK_NB))  # others go on without it
                if not os.path.exists(f"{stem}.json"):
                    _prepare(flags, stem, settings)
    return load_companion(f"{stem}.o")


def load_companion(path: str) -> Companion | None:
    listing = read_json(Path(path).with_suffix(".json")) or {}
    with suppress(OSError, KeyError):
        if os.path.getsize(path) == listing["size"]:
            return Companion(path, frozenset(listing["functions"]), listing["layouts"])
    return None


def was_cut_short(done: subprocess.CompletedProcess[bytes]) -> bool:
    return done.returncode < 0 or b"Killed" in done.stderr or b"No space" in done.stderr


def compile_companion(
    text: str, bodies: Bodies, flags: list[str], stem: str, settings: FastSettings
) -> subprocess.CompletedProcess[bytes]:
    """`text` provides the bodies. One that does not compile is recorded as empty, so that it is not tried again."""
    with tempfile.TemporaryDirectory(dir=settings.folder, prefix=partial_prefix()) as scratch:
        source, built = os.path.join(scratch, "seed.ii"), os.path.join(scratch, "seed.o")
        preprocessed.write(source, text)
        command = [settings.cxx, *flags, "-fPIC", "-w", "-ffunction-sections", "-fdata-sections"]
        done = subprocess.run([*command, "-c", source, "-o", built], capture_output=True)
        if done.returncode:
            _record_failure(done, stem)
        else:
            listing = {
                "functions": sorted(bodies.chosen),
                "size": os.path.getsize(built),
                "layouts": bodies.layouts,
            }
            os.replace(built, f"{stem}.o")
            write_json(Path(f"{stem}.json"), listing)
    return done


def _record_failure(done: subprocess.CompletedProcess[bytes], stem: str) -> None:
    if not was_cut_short(done):
        write_json(
            Path(f"{stem}.json"), {"functions": [], "error": done.stderr.decode(errors="replace")[:4000]}
        )


def _prepare(flags: list[str], stem: str, settings: FastSettings) -> None:
    tell(note=f"compiling torch's inline functions once ({flags[0]}), which later compiles will skip")
    bodies = Bodies(settings.torch, optimised=flags[0] == "-O3", are_provided=True)
    includes = [f"-isystem{settings.torch}/include{below}" for below in ("", "/torch/csrc/api/include")]
    includes += [
        f"-isystem{settings.python_include}",
        *settings.host_flags,
        "-DTORCH_API_INCLUDE_EXTENSION_H",
    ]
    done = subprocess.run([settings.cxx, *flags, "-fPIC", "-w", *includes, "-E", SEED], capture_output=True)
    if done.returncode:
        _record_failure(done, stem)
    else:
        text = preprocessed.shaken(done.stdout.decode("latin-1"), settings, "host", bodies)
        compile_companion(text, bodies, flags, stem, settings)


def shaken_beside(text: str, companion: Companion | None, settings: FastSettings, kind: str) -> str:
    if companion:
        bodies = Bodies(settings.torch, available=companion.functions)
        result = preprocessed.shaken(text, settings, kind, bodies)
        # A macro of the user's may have given a class other members.
        if all(companion.layouts.get(name, layout) == layout for name, layout in bodies.layouts.items()):
            return result
    return preprocessed.shaken(text, settings, kind, None)


def merge_into(unit: Unit, companion: Companion) -> None:
    """Adds what the object needs of the companion, so that it is whole, and links and caches as any other."""
    output = unit.output
    roots, part, merged = (os.path.join(unit.scratch, name) for name in ("roots", "part.o", "merged.o"))
    wanted = set(global_symbols(output)[1]).intersection(global_symbols(companion.path)[0])
    if not wanted:
        return
    with open(roots, "wb") as file:
        file.writelines(b"-u %s\n" % name for name in sorted(wanted))
    partial_link = [unit.settings.cxx, "-r", "-nostdlib", "-no-pie"]
    for command in (
        ["-Wl,--gc-sections", "-Xlinker", f"@{roots}", companion.path, "-o", part],
        [output, part, "-o", merged],
    ):
        if (done := subprocess.run([*partial_link, *command], capture_output=True)).returncode:
            raise ShortcutError(done.stderr.decode(errors="replace")[:200])
    shutil.copyfile(merged, output)


def with_companion(
    unit: Unit, compile_: Callable[[Companion | None], subprocess.CompletedProcess[bytes]]
) -> subprocess.CompletedProcess[bytes]:
    alone = unit.alone or bool(_SET_BEFORE_AN_INCLUDE.search(preprocessed.read(unit.source)))
    companion = None if alone else _companion_for(unit.arguments, unit.settings)
    begun = time.monotonic()
    done = compile_(companion)
    if companion and not done.returncode:
        merge_into(unit, companion)
    elif not done.returncode and not alone:
        _note_its_lack(unit.arguments, unit.settings, time.monotonic() - begun)
    return done

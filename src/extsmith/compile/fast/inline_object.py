"""An object file with torch's and pybind11's common inline functions, compiled once.

It is like one more file of the project, with the same headers and flags: the linker already takes an inline
function from any file that has it. So a file may leave out the functions that would come out the same there.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from extsmith.compile.depfile import headers_in
from extsmith.compile.events import tell
from extsmith.compile.fast import declarations as kinds
from extsmith.compile.fast import preprocessed
from extsmith.compile.fast.basis import Basis, HeaderDeclarations, companion_text
from extsmith.compile.fast.bodies import RemovableBodies
from extsmith.compile.fast.code_flags import level_of
from extsmith.compile.fast.lexing import as_in_text
from extsmith.compile.fast.libraries import libraries_of
from extsmith.compile.fast.nodes import Node
from extsmith.compile.fast.output import written
from extsmith.compile.fast.preprocessor import Preprocessed
from extsmith.compile.fast.recipe import HostCommand
from extsmith.compile.fast.settings import PREPARE_VARIABLE, FastSettings, ShortcutError
from extsmith.compile.fast.symbols import global_symbols
from extsmith.compile.fast.unit import FastCompileInput
from extsmith.system.files import partial_prefix, read_json, write_json

SEED = os.path.join(os.path.dirname(__file__), "seed.cpp")
# Preparing costs about as much as this many compiles save, by whether they are optimised.
_SLOW_COMPILES_BEFORE_PREPARING = {False: 3, True: 12}
_SLOW_SECONDS = 4
_MAX_KEPT = 24  # about 15 MB each


class InlineObject(NamedTuple):
    stem: str  # of its files: the object, the text that it was compiled from, and the listing
    command: list[str]
    functions: frozenset[str]
    basis: Basis


def contents_of(whole: Preprocessed, nodes: list[Node], settings: FastSettings) -> HeaderDeclarations:
    return HeaderDeclarations(whole.text, nodes, whole.headers, libraries_of(settings.torch))


def load_companion(stem: str) -> InlineObject | None:
    listing = read_json(Path(f"{stem}.json")) or {}
    with suppress(OSError, KeyError):
        if [os.path.getsize(stem + end) for end in (".o", ".ii")] == listing["sizes"]:
            return InlineObject(
                stem, listing["command"], frozenset(listing["functions"]), Basis(listing["basis"])
            )
    return None


def was_cut_short(done: subprocess.CompletedProcess[bytes]) -> bool:
    return done.returncode < 0 or b"Killed" in done.stderr or b"No space" in done.stderr


def compile_companion(
    text: str, basis: dict[str, Any], bodies: RemovableBodies, recipe: HostCommand, stem: str
) -> subprocess.CompletedProcess[bytes]:
    """One that does not compile is recorded as empty, so that it is not tried again."""
    with tempfile.TemporaryDirectory(dir=os.path.dirname(stem), prefix=partial_prefix()) as scratch:
        source, built = os.path.join(scratch, "seed.ii"), os.path.join(scratch, "seed.o")
        command = [*recipe.command, "-w", "-ffunction-sections", "-fdata-sections", "-c", source, "-o", built]
        done = recipe.write_for_the_host_compiler(text, source)
        if not done.returncode:
            done = subprocess.run(command, env=recipe.cpp.variables, capture_output=True)
        if not done.returncode:
            listing = {
                "command": recipe.command,
                "functions": sorted(bodies.chosen),
                "sizes": [os.path.getsize(built), os.path.getsize(source)],
                "basis": basis,
            }
            os.replace(built, f"{stem}.o")
            os.replace(source, f"{stem}.ii")
            write_json(Path(f"{stem}.json"), listing)
        elif not was_cut_short(done):
            write_json(Path(f"{stem}.json"), {"error": done.stderr.decode(errors="replace")[:4000]})
    return done


def _preprocessed_seed(recipe: HostCommand, settings: FastSettings) -> Preprocessed:
    """With the file's own flags and folders, and after those the folders that only the seed may need."""
    options = [each for each in recipe.cpp.options if each[0] != "-include" or each[1] == "cuda_runtime.h"]
    more = (f"{settings.torch}/include/torch/csrc/api/include", settings.python_include)
    named = set(
        map(os.path.realpath, recipe.cpp.searched())
    )  # naming one again would make it a system folder
    options += [("-idirafter", folder) for folder in more if folder and os.path.realpath(folder) not in named]
    text, _ = recipe.cpp._replace(options=options).run(SEED, "-w")
    return Preprocessed(text, headers_in(text), b"")


def _prepare(
    file: HeaderDeclarations, recipe: HostCommand, prefix: str, settings: FastSettings, kind: str
) -> str | None:
    """Returns its stem. None if a companion made with this file's flags would not suit the file."""
    whole = _preprocessed_seed(recipe, settings)
    bodies = RemovableBodies(settings.torch, optimised=recipe.is_optimised, are_provided=True)
    seed = contents_of(whole, preprocessed.declarations(whole.text, settings, kind, bodies), settings)
    # A header of the user's that hides a library's could define something, which would then exist twice.
    others = {node.file for node in seed.nodes if node.file and node.is_users and node.kind == kinds.ALWAYS}
    if any(not path.startswith(as_in_text(settings.torch)) for path in others):
        return None
    text, basis = companion_text(seed, bodies)
    if Basis(basis).difference(file):
        return None
    stem = f"{prefix}-{hashlib.sha1(ascii(seed.digests).encode()).hexdigest()[:16]}"
    if "error" not in (read_json(Path(f"{stem}.json")) or {}) and not load_companion(stem):
        level = level_of(recipe.command)
        tell(note=f"compiling torch's inline functions once ({level}), which later compiles will skip")
        compile_companion(text, basis, bodies, recipe, stem)
        for oldest in _latest_first(settings.folder, "companion")[_MAX_KEPT:]:
            for each in oldest.parent.glob(f"{oldest.stem}.*"):
                each.unlink(missing_ok=True)
    return stem


def _latest_first(folder: str, prefix: str) -> list[Path]:
    with suppress(OSError):  # another compile may be removing one
        return sorted(Path(folder).glob(f"{prefix}-*.o"), key=os.path.getmtime, reverse=True)
    return []


def _existing(prefix: str) -> Iterator[InlineObject]:
    """For one set of flags there may be several, of headers that were edited or given other macros."""
    stems = (str(path.with_suffix("")) for path in _latest_first(*os.path.split(prefix)))
    return filter(None, map(load_companion, stems))


def _when_due(
    file: Callable[[], HeaderDeclarations],
    recipe: HostCommand,
    prefix: str,
    settings: FastSettings,
    kind: str,
) -> InlineObject | None:
    """None until enough slow compiles have lacked one for it to be worth preparing."""
    with suppress(OSError, ShortcutError), open(f"{prefix}.uses", "a") as uses:
        asked = bool(os.environ.get(PREPARE_VARIABLE))
        if asked or uses.tell() >= _SLOW_COMPILES_BEFORE_PREPARING[recipe.is_optimised]:
            fcntl.flock(uses, fcntl.LOCK_EX | (0 if asked else fcntl.LOCK_NB))  # others go on without it
            uses.truncate(0)
            stem = _prepare(file(), recipe, prefix, settings, kind)
            companion = load_companion(stem) if stem else None
            return companion if companion and not companion.basis.difference(file()) else None
    return None


def _prefix(unit: FastCompileInput, recipe: HostCommand) -> str | None:
    if unit.alone or not recipe.can_be_merged:
        return None
    return os.path.join(unit.settings.folder, f"companion-{recipe.key()}")


def shaken_beside(
    unit: FastCompileInput, whole: Preprocessed, recipe: HostCommand, kind: str
) -> tuple[str, InlineObject | None]:
    """The text to compile, and the companion that has the functions left out of it, if one suits the file."""
    settings, prefix = unit.settings, _prefix(unit, recipe)

    def reached(companion: InlineObject | None) -> tuple[list[Node], RemovableBodies | None]:
        bodies = RemovableBodies(settings.torch, available=companion.functions) if companion else None
        return preprocessed.declarations(whole.text, settings, kind, bodies), bodies

    others = _existing(prefix) if prefix else iter(())
    companion = likeliest = next(others, None)
    nodes, bodies = reached(likeliest)
    if prefix:
        file = cache(lambda: contents_of(whole, nodes, settings))
        if not likeliest or likeliest.basis.difference(file()):
            suitable = (each for each in others if not each.basis.difference(file()))
            companion = next(suitable, None) or _when_due(file, recipe, prefix, settings, kind)
    if companion is not likeliest:
        nodes, bodies = reached(companion)
    if companion:
        with suppress(OSError):
            os.utime(f"{companion.stem}.o")
    return written(whole.text, nodes, bodies), companion


def finish(
    unit: FastCompileInput, recipe: HostCommand, companion: InlineObject | None, seconds: float
) -> None:
    """After a compile that went well."""
    if companion:
        merge_into(unit, companion)
    elif seconds >= _SLOW_SECONDS and (prefix := _prefix(unit, recipe)):
        with suppress(OSError), open(f"{prefix}.uses", "a") as uses:
            uses.write(".")


def merge_into(unit: FastCompileInput, companion: InlineObject) -> None:
    """Adds what the object needs of the companion, so that it is whole, and links and caches as any other."""
    output, lender = unit.output, f"{companion.stem}.o"
    roots, part, merged = (os.path.join(unit.scratch, name) for name in ("roots", "part.o", "merged.o"))
    wanted = set(global_symbols(output)[1]).intersection(global_symbols(lender)[0])
    if not wanted:
        return
    with open(roots, "wb") as file:
        file.writelines(b"-u %s\n" % name for name in sorted(wanted))
    partial_link = [unit.settings.cxx, "-r", "-nostdlib", "-no-pie"]
    for command in (
        ["-Wl,--gc-sections", "-Xlinker", f"@{roots}", lender, "-o", part],
        [part, output, "-o", merged],  # its variables are initialised first, as the headers' are in a file
    ):
        if (done := subprocess.run([*partial_link, *command], capture_output=True)).returncode:
            raise ShortcutError(done.stderr.decode(errors="replace")[:200])
    shutil.copyfile(merged, output)


class Compiled(NamedTuple):
    done: subprocess.CompletedProcess[bytes]
    # For the audit: the host compiler's run on the shaken text, and what else is in the object.
    step: list[str]
    variables: Mapping[str, str]
    companion: InlineObject | None
    is_on_core: bool = False

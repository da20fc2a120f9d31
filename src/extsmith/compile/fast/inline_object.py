"""The inline object: an object file with torch's and pybind11's common inline functions, compiled once.

It acts like one more file of the project, with the same headers and flags. The linker takes an inline function from
any file that has it, so a file may leave out the bodies that would compile to the same code there. The functions in
it are those that sample_extension.cpp reaches.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from extsmith.compile.diagnostics import Completed
from extsmith.compile.events import emit_event
from extsmith.compile.fast.compatibility import (
    HeaderDeclarations,
    InlineObjectCheck,
    OwnDeclarations,
    check_record,
)
from extsmith.compile.fast.eviction import evict, latest_first
from extsmith.compile.fast.host_command import HostCommand
from extsmith.compile.fast.idle_slots import build_slots
from extsmith.compile.fast.inline_parts import UNFINISHED, compile_parts, write_parts
from extsmith.compile.fast.preprocessor import Preprocessed
from extsmith.compile.fast.pruning import declarations as kinds
from extsmith.compile.fast.pruning.declarations import Node
from extsmith.compile.fast.pruning.inline_bodies import RemovableBodies
from extsmith.compile.fast.pruning.lexing import fingerprint, path_as_latin1
from extsmith.compile.fast.pruning.libraries import libraries_of
from extsmith.compile.fast.pruning.prune import mark_with_cache
from extsmith.compile.fast.pruning.result_cache import ResultCache
from extsmith.compile.fast.requests import PrepareRequest
from extsmith.compile.fast.settings import (
    INTERACTIVE_VARIABLE,
    PREPARE_VARIABLE,
    FastCompileError,
    FastSettings,
)
from extsmith.compile.fast.symbols import global_symbols
from extsmith.compile.fast.unit import FastCompileInput
from extsmith.compile.line_markers import headers_in
from extsmith.cxx.arguments import parse_arguments, words_of
from extsmith.system.files import read_json

SAMPLE_SOURCE = os.path.join(os.path.dirname(__file__), "sample_extension.cpp")
# By whether the flags optimise: building an inline object costs about as much time as this many compiles save.
_SLOW_COMPILES_BEFORE_PREPARING = {False: 3, True: 12}
_SLOW_SECONDS = 4
_TENSOR_HEADER = "/ATen/core/TensorBody.h"  # a file without it gains little
_MAX_ENTRIES = 24  # about 15 MB each


class InlineObject(NamedTuple):
    stem: str  # the path, without a suffix, of its first part (.o) and its manifest (.json)
    objects: list[str]  # of its parts
    sources: list[str]
    command: list[str]
    functions: frozenset[str]  # fingerprints
    check: InlineObjectCheck

    @property
    def symbols(self) -> set[bytes]:
        return set(Path(f"{self.stem}.symbols").read_bytes().split())


def header_declarations(
    preprocessed: Preprocessed, nodes: list[Node], settings: FastSettings
) -> HeaderDeclarations:
    return HeaderDeclarations(preprocessed.text, nodes, preprocessed.headers, libraries_of(settings.torch))


def load_inline_object(stem: str) -> InlineObject | None:
    manifest = read_json(Path(f"{stem}.json")) or {}
    with suppress(OSError, KeyError):
        if all(os.path.getsize(stem + end) == size for end, size in manifest["sizes"].items()):
            objects = [stem + end for end in manifest["sizes"] if end.endswith((".o", ".obj"))]
            sources = [stem + end for end in manifest["sizes"] if end.endswith(".ii")]
            functions, check = frozenset(manifest["functions"]), InlineObjectCheck(manifest["check"])
            return InlineObject(stem, objects, sources, manifest["command"], functions, check)
    return None


def _preprocessed_sample(host_command: HostCommand, settings: FastSettings) -> Preprocessed:
    """With the file's own flags and folders, followed by the folders that only the sample may need."""
    cpp = host_command.cpp
    arguments = parse_arguments(cpp.options)
    options = words_of(
        given for given in arguments if given.name != "-include" or given.value == "cuda_runtime.h"
    )
    named = set(map(os.path.realpath, cpp.include_folders()))
    for folder in (f"{settings.torch}/include/torch/csrc/api/include", settings.python_include):
        if folder and os.path.realpath(folder) not in named:  # naming one again would make it a system folder
            options += ["-idirafter", folder]
    text, _ = cpp._replace(options=options).run(SAMPLE_SOURCE, "-w")
    return Preprocessed(text, headers_in(text), b"")


def _plan(
    host_command: HostCommand,
    flags_stem: str,
    settings: FastSettings,
    kind: str,
    file: HeaderDeclarations | None,
) -> str | None:
    """Writes the parts of a new inline object and returns its stem. None if it exists or would be of no use.

    `file` is the one that waits for it, unless this runs in the background.
    """
    preprocessed = _preprocessed_sample(host_command, settings)
    bodies = RemovableBodies(settings.torch, optimised=host_command.is_optimised, is_provider=True)
    nodes = mark_with_cache(preprocessed.text, settings, kind, bodies)
    sample = header_declarations(preprocessed, nodes, settings)
    # A user's header that hides a library's could define something, which would then be defined twice.
    defining = {node.file for node in nodes if node.is_user_code and node.kind == kinds.ALWAYS_KEPT}
    if any(path and not path.startswith(path_as_latin1(settings.torch)) for path in defining):
        return None
    stem = f"{flags_stem}-{fingerprint(ascii(sample.digests))}"
    if "error" in (read_json(Path(f"{stem}.json")) or {}) or load_inline_object(stem):
        return None
    record = check_record(sample, bodies)
    if file and InlineObjectCheck(record).first_conflict(file):
        return None
    write_parts(sample, bodies, record, stem, scale=float("inf") if file else 1)  # parts cost more in all
    return stem


def _plan_in_a_child(
    host_command: HostCommand, flags_stem: str, settings: FastSettings, kind: str
) -> str | None:
    """Python would keep the memory that planning takes while the parts are compiled."""
    from concurrent.futures import ProcessPoolExecutor  # which is slow to import
    from multiprocessing import get_context

    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(_plan, host_command, flags_stem, settings, kind, None).result()


def prepare_inline_object(
    host_command: HostCommand,
    flags_stem: str,
    settings: FastSettings,
    kind: str,
    *,
    file: HeaderDeclarations | None = None,
) -> None:
    """Builds an inline object with these flags, unless `file` could not use it. The caller holds the lock."""
    folder, name = os.path.split(flags_stem)
    begun = latest_first(folder, f"{UNFINISHED}{name}-*")
    stem = next((os.path.join(folder, path.name.removeprefix(UNFINISHED)) for path in begun), None)
    arguments = (host_command, flags_stem, settings, kind)
    if stem := stem or (_plan(*arguments, file) if file else _plan_in_a_child(*arguments)):
        level = host_command.optimisation_level
        emit_event(note=f"compiling torch's inline functions once ({level}), which later compiles will skip")
        compile_parts(host_command, stem)
        evict(settings.folder, "inline-*.o", _MAX_ENTRIES)


def _existing(flags_stem: str) -> Iterator[InlineObject]:
    """One set of flags can have several inline objects, if headers were edited or saw other macros."""
    folder, name = os.path.split(flags_stem)
    stems = (str(path.with_suffix("")) for path in latest_first(folder, f"{name}-*.o"))
    return filter(None, map(load_inline_object, stems))


def _prepare_when_due(
    unit: FastCompileInput, preprocessed: Preprocessed, host_command: HostCommand, flags_stem: str, kind: str
) -> None:
    """A build waits for enough slow compiles to make it worthwhile. The JIT asks for it at the first."""
    settings, is_asked = unit.settings, bool(os.environ.get(PREPARE_VARIABLE))
    in_background = INTERACTIVE_VARIABLE in os.environ and not is_asked
    if in_background and not any(header.endswith(_TENSOR_HEADER) for header in preprocessed.headers):
        return
    is_first = not os.path.exists(f"{flags_stem}.uses")
    with suppress(OSError, ValueError, FastCompileError), open(f"{flags_stem}.uses", "a") as uses:
        # One file waits for it, and the more jobs there are, the more likely that file ends the build late.
        other_jobs = slots.limit - 1 if (slots := build_slots()) and not in_background else 0
        due = max(_SLOW_COMPILES_BEFORE_PREPARING[host_command.is_optimised], 3 * other_jobs)
        is_due = uses.tell() >= due
        if is_asked or is_due or (in_background and is_first):
            fcntl.flock(uses, fcntl.LOCK_EX | (0 if is_asked else fcntl.LOCK_NB))  # others do not wait
            uses.truncate(0)
            if in_background:
                PrepareRequest(kind, flags_stem, host_command, settings).write()
                return
            file = header_declarations(
                preprocessed, mark_with_cache(preprocessed.text, settings, kind, None), settings
            )
            if all(other.check.first_conflict(file) for other in _existing(flags_stem)):
                prepare_inline_object(host_command, flags_stem, settings, kind, file=file)


def _stem_for_flags(unit: FastCompileInput, host_command: HostCommand) -> str | None:
    """How the paths of the inline objects for these flags begin. None if the file cannot use one."""
    if unit.without_prebuilt or not host_command.can_be_merged:
        return None
    return os.path.join(unit.settings.folder, f"inline-{host_command.key()}")


def suits_own_code(inline_object: InlineObject, cache: ResultCache, settings: FastSettings) -> bool:
    """For a file whose headers are already known to be compatible."""
    assert cache.own
    own = OwnDeclarations(cache.own.text, cache.own.nodes, (), libraries_of(settings.torch))
    return not inline_object.check.first_conflict(own)


def _cached_result(
    cache: ResultCache, existing: list[InlineObject], settings: FastSettings
) -> tuple[str, InlineObject | None] | None:
    if not (cached := cache.find()):
        return None
    used = next((other for other in existing if other.stem == cached.inline_stem), None)
    # If there is one and the earlier file could not use it, this file may be able to.
    return (cached.text, used) if not existing or (used and suits_own_code(used, cache, settings)) else None


def prune_with_inline_object(
    unit: FastCompileInput, preprocessed: Preprocessed, host_command: HostCommand, kind: str
) -> tuple[str, InlineObject | None]:
    """The text to compile, and the inline object that has the bodies left out of it, if the file can use one."""
    settings, flags_stem = unit.settings, _stem_for_flags(unit, host_command)
    if flags_stem:
        _prepare_when_due(unit, preprocessed, host_command, flags_stem, kind)
    existing = list(_existing(flags_stem)) if flags_stem else []
    cache = ResultCache(preprocessed, settings, kind, *sorted(other.stem for other in existing))

    def mark_for(inline_object: InlineObject | None) -> tuple[list[Node], RemovableBodies | None]:
        bodies = RemovableBodies(settings.torch, available=inline_object.functions) if inline_object else None
        return mark_with_cache(preprocessed.text, settings, kind, bodies), bodies

    if cached := _cached_result(cache, existing, settings):
        text, inline_object = cached
    else:
        inline_object = latest = next(iter(existing), None)
        nodes, bodies = mark_for(latest)
        if existing:
            file = header_declarations(preprocessed, nodes, settings)
            inline_object = next((other for other in existing if not other.check.first_conflict(file)), None)
        if inline_object is not latest:
            nodes, bodies = mark_for(inline_object)
        text = cache.store(nodes, bodies, inline_object and inline_object.stem)
    if inline_object:
        with suppress(OSError):
            os.utime(f"{inline_object.stem}.o")
    return text, inline_object


def finish_object(
    unit: FastCompileInput, host_command: HostCommand, inline_object: InlineObject | None, seconds: float
) -> None:
    """After a successful compile, merges the inline object, or counts a slow compile that had none."""
    if inline_object:
        merge_into(unit, inline_object)
    elif seconds >= _SLOW_SECONDS and (flags_stem := _stem_for_flags(unit, host_command)):
        with suppress(OSError), open(f"{flags_stem}.uses", "a") as uses:
            uses.write(".")


def merge_into(unit: FastCompileInput, inline_object: InlineObject) -> None:
    """Adds what the object needs from the inline object, so that it links and is cached like any other."""
    output = unit.output
    roots, part, merged = (os.path.join(unit.scratch, name) for name in ("roots", "part.o", "merged.o"))
    if not (wanted := inline_object.symbols.intersection(global_symbols(output)[1])):
        return
    with open(roots, "wb") as file:
        file.writelines(b"-u %s\n" % name for name in sorted(wanted))
    partial_link = [unit.settings.cxx, "-r", "-nostdlib", "-no-pie"]
    for command in (
        ["-Wl,--gc-sections", "-Xlinker", f"@{roots}", *inline_object.objects, "-o", part],
        [part, output, "-o", merged],  # in this order the headers' variables are initialised first
    ):
        if (done := subprocess.run([*partial_link, *command], capture_output=True)).returncode:
            raise FastCompileError(done.stderr.decode(errors="replace")[:200])
    shutil.copyfile(merged, output)


class FastCompileResult(NamedTuple):
    done: Completed
    # For the audit: the host compiler's run on the pruned text, and what else went into the object.
    step: list[str]
    variables: Mapping[str, str]
    inline_object: InlineObject | None
    used_pch: bool = False
    ptxas_steps: Sequence[list[str]] = ()  # for the audit

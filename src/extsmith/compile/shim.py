"""What runs in place of gcc, g++ and nvcc. It starts for every compile, so it imports little."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from extsmith.compile import flags
from extsmith.compile.archs import retarget
from extsmith.compile.events import TEAM_VARIABLE, state_folder, tell
from extsmith.compile.old_nvcc import in_two_runs
from extsmith.compile.paths import compile_with_users_paths
from extsmith.compile.slots import SLOT_VARIABLE, Slots, ran_out_of_memory
from extsmith.model.arch import Arch
from extsmith.store.processes import shell_status

FAST_PROGRAM = "extsmith-fast"
_CMAKE_TRIAL = r"CMake(Scratch|Tmp)|CompilerId|CompilerABI"


@dataclass(frozen=True, kw_only=True)
class ShimSettings:
    """A kit's kit.json."""

    commands: dict[str, list[str]]  # by role: "cc", "cxx", "nvcc"
    shim_folders: list[str]
    standard: int | None
    standard_everywhere: bool  # not only in files that use torch
    archs: list[str]
    known_archs: list[str]
    host_flags: list[str]
    link_flags: list[str]
    fast: str | None  # the folder that holds FAST_PROGRAM, unless shortcuts are off
    object_cache: str | None
    object_cache_variables: dict[str, str]
    nvcc_standard: list[int] | None = None  # the one that torch passes and this nvcc lacks, and its newest
    nvcc_takes_md: bool = True


def _archs(names: list[str]) -> list[Arch]:
    return [arch for name in names if (arch := Arch.parse(name))]


def _repair_standard(arguments: list[str], role: str, kit: ShimSettings) -> list[str]:
    if not kit.standard or all(source.endswith(".c") for source in flags.sources_of(arguments)):
        return arguments
    for_torch = flags.uses_torch(arguments)
    if not for_torch and not kit.standard_everywhere:
        return arguments
    arguments, too_low = flags.raise_standard(arguments, kit.standard, nvcc=role == "nvcc")
    if too_low:
        who = "the source needs" if kit.standard_everywhere else "torch's headers need"
        tell(note=f"raised the project's -std=c++{too_low} to c++{kit.standard}, which {who}")
    return arguments


def _for_nvcc(arguments: list[str], kit: ShimSettings) -> list[str]:
    arguments, hosts = flags.take_option(arguments, ("-ccbin", "--compiler-bindir"))
    for host in hosts:
        if os.path.dirname(host) not in (*kit.shim_folders, "") and host != kit.commands["cxx"][0]:
            tell(note=f"replaced the project's -ccbin {host}, so that one host compiler builds everything")
    if not flags.stops_early(arguments):
        arguments, change = retarget(arguments, _archs(kit.archs), _archs(kit.known_archs))
        if change:
            tell(note=change)
    if kit.nvcc_standard and f"-std=c++{kit.nvcc_standard[0]}" in arguments:
        given, known = (f"-std=c++{year}" for year in kit.nvcc_standard)
        arguments = [known if word == given else word for word in arguments]
        tell(note=f"gave nvcc {known}, since it has no {given} and torch's headers do not need it")
    passed = kit.host_flags + (kit.link_flags if flags.links(arguments) else [])
    for flag in passed:
        linker = flag.startswith("-Wl,")
        arguments += ["-Xlinker", flag[4:]] if linker else ["-Xcompiler", flag]
    return ["-ccbin", kit.commands["cxx"][0], *arguments]


def repaired(arguments: list[str], role: str, kit: ShimSettings) -> list[str]:
    has_sources = bool(flags.sources_of(arguments))
    if not has_sources and not flags.links(arguments) and "-dlink" not in arguments:
        return ["-ccbin", kit.commands["cxx"][0], *arguments] if role == "nvcc" and arguments else arguments
    arguments, anchored = flags.anchor_includes(arguments)
    for folder in anchored:
        tell(note=f"took -I{folder} from the project's folder, since ninja runs the compiler elsewhere")
    arguments = _repair_standard(arguments, role, kit)
    if role == "nvcc":
        return _for_nvcc(arguments, kit)
    return (
        arguments
        + (kit.host_flags if has_sources else [])
        + (kit.link_flags if flags.links(arguments) else [])
    )


def _run_in_a_slot(command: list[str], source: str, here: Slots | None) -> subprocess.CompletedProcess[bytes]:
    """A compile that is killed for memory runs again beside fewer others, and at last alone.

    With workers the build's limit is the cluster's, and `here` is this machine's own.
    """
    folder = state_folder()
    limits = [slots for slots in (Slots(folder) if folder else None, here) if slots]
    while True:
        with ExitStack() as held:
            limit = 1
            for slots in limits:
                slot, limit = slots.take()
                held.enter_context(slot)
            if here:
                os.set_inheritable(slot.fileno(), True)
                os.environ[SLOT_VARIABLE] = str(slot.fileno())
            done = subprocess.run(command, stderr=subprocess.PIPE, check=False, close_fds=False)
            if limit > 1 and ran_out_of_memory(done):
                limits[-1].lower_to(limit // 2)
                tell(note=f"compiling {source} ran out of memory; going on with {limit // 2} at a time")
                continue
        if done.returncode < 0:
            said = f"{os.path.basename(command[0])}: error: {signal.strsignal(-done.returncode)}\n"
            done.stderr += os.fsencode(said)
        return done


def _launchers(kit: ShimSettings, inner: str | None, *, is_cached_here: bool) -> list[str]:
    """What goes in front of the compiler of one object. `inner` is the fast compile, or the way to the workers."""
    if not kit.object_cache or not is_cached_here:
        return [inner] if inner else []
    os.environ.update(kit.object_cache_variables)
    if inner:  # by its bare name, since ccache splits this at spaces
        folder, name = os.path.split(inner)
        os.environ.update(CCACHE_PREFIX=name, PATH=os.environ["PATH"] + os.pathsep + folder)
        os.environ["CCACHE_COMPILERCHECK"] += "-fast" * (name == FAST_PROGRAM)
    return [kit.object_cache]


def _compile_object(
    role: str, arguments: list[str], source: str, kit: ShimSettings, libraries: list[str]
) -> subprocess.CompletedProcess[bytes]:
    program, team = kit.commands[role], None
    can_be_fast = kit.fast and flags.can_be_shaken([*program[1:], *arguments])
    fast = os.path.join(kit.fast, FAST_PROGRAM) if kit.fast and can_be_fast else None
    if TEAM_VARIABLE in os.environ:
        from extsmith.compile.team.part import part_in_team  # a build on one machine does without

        team = part_in_team()
    listing, is_ccache = None, "CCACHE_DIR" in kit.object_cache_variables
    if team or (kit.object_cache and (is_ccache or not fast)):  # sccache cannot run the fast compile
        arguments, listing = flags.with_all_dependencies(arguments)
    try:
        shared = team.shared(program, arguments, role=role, fast=bool(fast)) if team else None
        if shared and (warnings := shared.fetch()) is not None:
            return subprocess.CompletedProcess(program, 0, None, warnings)
        # ccache can miss a new header that hides an old one, and that object must not reach the team.
        is_cached_here = (
            (is_ccache and not (shared and shared.is_writable)) if team else is_ccache or not fast
        )
        inner = fast or (team.remote_program if team else None)
        command = [*_launchers(kit, inner, is_cached_here=is_cached_here), *program, *arguments]
        done = _run_in_a_slot(command, os.path.basename(source), team.slots_here if team else None)
        if shared and done.returncode == 0:
            shared.share(done.stderr, libraries)
        return done
    finally:
        if listing:
            with suppress(OSError):
                os.unlink(listing)


def _compile(
    role: str, arguments: list[str], sources: list[str], kit: ShimSettings, libraries: list[str]
) -> int:
    is_trial = bool(re.search(_CMAKE_TRIAL, " ".join([os.getcwd(), *sources])))
    # A trial is too small for a round trip, and a toolchain's proof must run here. This cannot be asked later,
    # since ccache sets its variable for whatever it starts.
    if is_trial or "CCACHE_DISABLE" in os.environ:
        os.environ.pop(TEAM_VARIABLE, None)

    def run(arguments: list[str]) -> subprocess.CompletedProcess[bytes]:
        if role == "nvcc" and not kit.nvcc_takes_md:  # and so does without the object cache
            arguments, listing = in_two_runs(arguments)
            done = _run_in_a_slot([*kit.commands[role], *arguments], os.path.basename(sources[0]), None)
            if listing and done.returncode == 0:
                done.returncode = subprocess.call([*kit.commands[role], *listing])
            return done
        if flags.makes_object(arguments) and len(sources) == 1:
            return _compile_object(role, arguments, sources[0], kit, libraries)
        return _run_in_a_slot([*kit.commands[role], *arguments], os.path.basename(sources[0]), None)

    done = run(arguments) if is_trial else compile_with_users_paths(kit.commands[role], arguments, role, run)
    sys.stderr.buffer.write(done.stderr)
    if done.returncode == 0 and not is_trial:
        tell(compiled=sources[0])
    return shell_status(done.returncode)


def main() -> None:
    """Arguments: kit.json, the role, then the compiler's own."""
    with open(sys.argv[1], encoding="utf-8") as file:
        document = json.load(file)
    kit, libraries = ShimSettings(**document["shim"]), document.get("fast", {}).get("library_folders", [])
    role = sys.argv[2]
    arguments = repaired(sys.argv[3:], role, kit)
    # A compiler that is a wrapper script would otherwise find the shim again.
    os.environ["PATH"] = os.pathsep.join(
        entry for entry in os.get_exec_path() if entry not in kit.shim_folders
    )
    program, sources = kit.commands[role], flags.sources_of(arguments)
    try:
        if not sources or flags.stops_early(arguments):
            os.execv(program[0], [*program, *arguments])
        sys.exit(_compile(role, arguments, sources, kit, libraries))
    except FileNotFoundError as error:
        sys.exit(f"extsmith: {error.filename or program[0]} is gone; run `extsmith env` or the build again")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)

"""Runs a compiler command as the project gave it, and with repaired flags only if that fails."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from subprocess import CompletedProcess
from typing import TYPE_CHECKING, Any, NamedTuple

from extsmith.compile import archs, flags
from extsmith.compile.events import state_folder, tell
from extsmith.compile.nvcc_options import effective_arguments
from extsmith.compile.targets import TargetPlan, compile_planned, failed_to_compile
from extsmith.model.arch import Arch, ArchSource

if TYPE_CHECKING:
    from extsmith.compile.shim import WrapperSettings

Planner = Callable[[list[str], ArchSource], "TargetPlan[Any] | None"]
# Takes the arguments, and whether caches and shortcuts may be used.
Runner = Callable[[list[str], bool], CompletedProcess[bytes]]

_CMAKE_TRIAL = r"CMake(Scratch|Tmp)|CompilerId|CompilerABI"
_HEADER_NOT_FOUND = re.compile(r"error: (?:\x1b\[[\d;]*[mK])*(?:([^\s:']+): |'([^']+)' file not found)")
_HOST_OPTION = ("-ccbin", "--compiler-bindir")
_SHIM_NAMES = ("gcc", "g++", "cc", "c++")


class _RepairableCommand(NamedTuple):
    arguments: list[str]
    notes: list[str]
    host: str | None  # nvcc's host compiler, where it is not the toolchain's


def is_cmake_trial(sources: list[str]) -> bool:
    return bool(re.search(_CMAKE_TRIAL, " ".join([os.getcwd(), *sources])))


def report(note: str) -> None:
    if state_folder():
        tell(note=note)
    elif not is_cmake_trial(sys.argv):  # as after `extsmith env`, where no command collects the notes
        print(f"extsmith: note: {note}", file=sys.stderr, flush=True)


def _own_host(arguments: list[str], wrappers: WrapperSettings) -> str | None:
    """The host compiler that the project or the user names for nvcc, unless it is the toolchain's."""
    ours = {os.path.realpath(command[0]) for command in wrappers.commands.values()}
    named = [
        os.environ.get("NVCC_CCBIN", ""),
        *flags.take_option(effective_arguments(arguments), _HOST_OPTION)[1],
    ]
    # torch passes CC, which is a shim.
    named = [
        host for host in named if host and {host, os.path.dirname(host)}.isdisjoint(wrappers.shim_folders)
    ]
    host = named[-1] if named and named[-1] not in _SHIM_NAMES else None
    return host if host and os.path.realpath(shutil.which(host) or host) not in ours else None


def _with_standard(arguments: list[str], role: str, wrappers: WrapperSettings) -> tuple[list[str], list[str]]:
    if not wrappers.standard or all(source.endswith(".c") for source in flags.sources_of(arguments)):
        return arguments, []
    if not wrappers.standard_everywhere and not flags.uses_torch(arguments):
        return arguments, []
    raised, too_low = flags.raise_standard(arguments, wrappers.standard, nvcc=role == "nvcc")
    who = "the source needs" if wrappers.standard_everywhere else "torch's headers need"
    if too_low:
        return raised, [f"raised the project's -std=c++{too_low} to c++{wrappers.standard}, which {who}"]
    return raised, [f"added {raised[-1]}, which {who}"] if len(raised) > len(arguments) else []


def _commands(arguments: list[str], role: str, wrappers: WrapperSettings) -> list[_RepairableCommand]:
    """The project's own, and then the repaired one if that differs."""
    notes: list[str] = []
    if wrappers.standard_everywhere:  # a build without it has failed already
        arguments, notes = _with_standard(arguments, role, wrappers)
    if role == "nvcc" and wrappers.nvcc_standard and f"-std=c++{wrappers.nvcc_standard[0]}" in arguments:
        given, known = (f"-std=c++{year}" for year in wrappers.nvcc_standard)
        arguments = [known if word == given else word for word in arguments]
        notes.append(f"gave nvcc {known}, since it has no {given} and torch's headers do not need it")
    host = _own_host(arguments, wrappers) if role == "nvcc" else None
    own = _RepairableCommand(arguments, notes, host)

    changed, anchored = flags.anchor_includes(arguments)
    changed, raised = _with_standard(changed, role, wrappers)
    notes = [*notes, *raised]
    notes += [
        f"took -I{folder} from the project's folder, since ninja runs the compiler elsewhere"
        for folder in anchored
    ]
    # NVCC_APPEND_FLAGS and options files come after the command line's own, and so have the last word.
    rest = ["-ccbin", "", *flags.take_option(arguments, _HOST_OPTION)[0]]
    if host and not flags.take_option(effective_arguments(rest), _HOST_OPTION)[1][-1]:
        notes.append(f"replaced -ccbin {host} with {wrappers.commands['cxx'][0]}, since nvcc failed with it")
        host = None
    return (
        [own]
        if (changed, host) == (own.arguments, own.host)
        else [own, _RepairableCommand(changed, notes, host)]
    )


def _for_the_toolchain(
    arguments: list[str], role: str, wrappers: WrapperSettings, host: str | None
) -> list[str]:
    """Adds where its headers and libraries are."""
    has_sources, links = bool(flags.sources_of(arguments)), flags.links(arguments)
    passed = (wrappers.host_flags if has_sources else []) + (wrappers.link_flags if links else [])
    if role != "nvcc":
        return arguments + passed
    arguments = flags.take_option(arguments, _HOST_OPTION)[0]
    for flag in passed:
        arguments += ["-Xlinker", flag[4:]] if flag.startswith("-Wl,") else ["-Xcompiler", flag]
    return ["-ccbin", host or wrappers.commands["cxx"][0], *arguments]


def repaired(arguments: list[str], role: str, wrappers: WrapperSettings) -> list[str]:
    """For a command that `run_repaired` leaves out. What it prints, as with -E, must be printed only once."""
    if not arguments:
        return arguments
    commands = _commands(arguments, role, wrappers)
    if len(commands) > 1 and flags.sources_of(arguments):
        own = _for_the_toolchain(commands[0].arguments, role, wrappers, commands[0].host)
        trial = subprocess.run(
            [*wrappers.commands[role], *own], stdin=subprocess.DEVNULL, capture_output=True
        )
        commands = commands if trial.returncode else commands[:1]
    command = commands[-1]
    host = commands[0].host if commands[0].host and shutil.which(commands[0].host) else command.host
    for note in command.notes if host == command.host else ():
        report(note)
    return _for_the_toolchain(command.arguments, role, wrappers, host)


def _nvcc_planner(wrappers: WrapperSettings) -> Planner:
    wanted, known = (
        list(filter(None, map(Arch.parse, names))) for names in (wrappers.archs, wrappers.known_archs)
    )
    return lambda arguments, source: archs.plan_for(arguments, wanted, known, source)


def _run(
    command: _RepairableCommand, role: str, wrappers: WrapperSettings, run: Runner, planner: Planner | None
) -> tuple[CompletedProcess[bytes], list[str]]:
    def compile_(arguments: list[str]) -> CompletedProcess[bytes]:
        # The caches and the fast compile know only the toolchain's host compiler.
        may_cache = not command.host and not flags.stops_early(arguments)
        return run(_for_the_toolchain(arguments, role, wrappers, command.host), may_cache)

    sources = flags.sources_of(command.arguments)
    plan = planner(command.arguments, wrappers.arch_source) if planner else None
    if not plan:
        return compile_(command.arguments), []
    # A trial asks whether the project's own targets work. With -run, a failure may be the program's own.
    if is_cmake_trial(sources) or not {"-run", "--run"}.isdisjoint(command.arguments):
        return compile_(plan.arguments_for(plan.usable or plan.first)), []
    return compile_planned(plan, compile_, os.path.basename(sources[0]) if sources else "the linked code")


def _lacks_a_gpu_header(done: CompletedProcess[bytes], wrappers: WrapperSettings) -> bool:
    """A project may count on CUDA's headers being in /usr/include. Offered unasked, they would change __has_include."""
    found = (
        _HEADER_NOT_FOUND.search(os.fsdecode(done.stderr))
        if done.returncode and wrappers.gpu_headers
        else None
    )
    return bool(found and os.path.isfile(f"{wrappers.gpu_headers}/{found[1] or found[2]}"))


def run_repaired(
    arguments: list[str], role: str, wrappers: WrapperSettings, run: Runner, planner: Planner | None
) -> CompletedProcess[bytes] | None:
    """None for a command that can only run once, or that neither compiles a file nor links GPU code."""
    planner = _nvcc_planner(wrappers) if role == "nvcc" else planner
    has_objects = any(word.endswith((".o", ".a")) for word in arguments) and not flags.makes_object(arguments)
    if not (flags.sources_of(arguments) or (planner and has_objects)):
        return None
    *own, last = _commands(arguments, role, wrappers)
    if flags.stops_early(arguments):
        if not own or "-o" not in arguments:
            return None
        planner = None  # such a phase is for the one target that the command names
    if own and role != "nvcc":  # with too low a standard, torch's headers give errors for many seconds
        own = [own[0]._replace(arguments=[*own[0].arguments, "-Wfatal-errors"])]
    for command in (*own, last):
        done, notes = _run(command, role, wrappers, run, planner)
        if _lacks_a_gpu_header(done, wrappers):
            command = command._replace(arguments=[*command.arguments, f"-idirafter{wrappers.gpu_headers}"])
            done, notes = _run(command, role, wrappers, run, planner)
        if not failed_to_compile(done):
            break
    for note in (*command.notes, *notes):
        report(note)
    return done

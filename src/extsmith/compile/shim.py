"""What runs in place of gcc, g++ and nvcc. It starts for every compile, so it imports little."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from extsmith.compile import flags
from extsmith.compile.archs import retarget
from extsmith.compile.caching import CachedCompile, Caches, run_link
from extsmith.compile.commands import OUTPUT_OPTIONS, last_value
from extsmith.compile.events import TEAM_VARIABLE, state_folder, tell
from extsmith.compile.objects import LocalStore
from extsmith.compile.old_nvcc import in_two_runs
from extsmith.compile.paths import compile_with_users_paths
from extsmith.compile.recording import Recorder, caching_options
from extsmith.compile.slots import SLOT_VARIABLE, Slots, ran_out_of_memory
from extsmith.model.arch import Arch
from extsmith.store.processes import shell_status

if TYPE_CHECKING:
    from extsmith.compile.team.store import SharedStore

FAST_PROGRAM = "extsmith-fast"
NO_OBJECT_CACHE = "EXTSMITH_NO_OBJECT_CACHE"
_Done = subprocess.CompletedProcess[bytes]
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
    objects: str | None = None  # the folder of the object cache, unless that is off
    identity: str = ""  # of the compilers and of this code. Empty if no object may be reused
    nvcc_standard: list[int] | None = None  # the one that torch passes and this nvcc lacks, and its newest
    nvcc_takes_md: bool = True

    @classmethod
    def of(cls, document: dict[str, Any]) -> ShimSettings:
        """Saved `env` output can name a kit of an earlier release, which has other keys."""
        return cls(**{field.name: document[field.name] for field in fields(cls) if field.name in document})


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


def _run_in_a_slot(command: list[str], source: str, here: Slots | None) -> _Done:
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


def _caches(kit: ShimSettings, shared: SharedStore | None) -> Caches:
    options, local = caching_options(), None
    if options.editable_objects and kit.identity:
        local = LocalStore(Path(options.editable_objects), kit.identity)
    elif kit.objects and os.environ.get(NO_OBJECT_CACHE) != "1":
        local = LocalStore(Path(kit.objects), kit.identity, Path(kit.objects).parent)
    return Caches(local, shared, options.build_folder, options.rebuild)


@dataclass
class _Compiler:
    """Runs the real compiler, perhaps several times for one command."""

    role: str
    kit: ShimSettings
    libraries: list[str]
    recorder: Recorder | None
    is_unchanged: bool = False  # whether an editable install had the object already

    def run(self, arguments: list[str]) -> _Done:
        program, sources = self.kit.commands[self.role], flags.sources_of(arguments)
        is_old_nvcc = self.role == "nvcc" and not self.kit.nvcc_takes_md
        if flags.makes_object(arguments) and len(sources) == 1 and not is_old_nvcc:
            return self._make_object(arguments)
        arguments, listing = in_two_runs(arguments) if is_old_nvcc else (arguments, None)
        done = _run_in_a_slot([*program, *arguments], os.path.basename(sources[0]), None)
        if listing and done.returncode == 0:
            done.returncode = subprocess.call([*program, *listing])
        return done

    def _make_object(self, arguments: list[str]) -> _Done:
        kit, program, source = self.kit, self.kit.commands[self.role], flags.sources_of(arguments)[0]
        can_be_fast = kit.fast and flags.can_be_shaken([*program[1:], *arguments])
        fast, team = os.path.join(kit.fast, FAST_PROGRAM) if kit.fast and can_be_fast else None, None
        if TEAM_VARIABLE in os.environ:
            from extsmith.compile.team.part import part_in_team  # a build on one machine does without

            team = part_in_team()

        def run_compiler(words: list[str]) -> _Done:
            launcher = fast or (team.remote_program if team else None)
            command = [*([launcher] if launcher else []), *program, *words]
            return _run_in_a_slot(command, os.path.basename(source), team.slots_here if team else None)

        caches = _caches(kit, team.store if team else None)
        cached = CachedCompile(program, self.role, self.libraries, bool(fast), caches, self.recorder)
        done, store = cached.run(arguments, run_compiler)
        self.is_unchanged = bool(store and store is caches.local and caching_options().editable_objects)
        return done


def _compile(compiler: _Compiler, arguments: list[str]) -> int:
    program, sources = compiler.kit.commands[compiler.role], flags.sources_of(arguments)
    if re.search(_CMAKE_TRIAL, " ".join([os.getcwd(), *sources])):  # too small for any shortcut
        done = _run_in_a_slot([*program, *arguments], os.path.basename(sources[0]), None)
    else:
        done = compile_with_users_paths(program, arguments, compiler.role, compiler.run)
        if done.returncode == 0:
            tell(planned=-1) if compiler.is_unchanged else tell(compiled=sources[0])
    sys.stderr.buffer.write(done.stderr)
    return shell_status(done.returncode)


def _run(role: str, arguments: list[str], kit: ShimSettings, libraries: list[str]) -> int:
    program, sources, state = kit.commands[role], flags.sources_of(arguments), state_folder()
    output = last_value(arguments, OUTPUT_OPTIONS)
    is_recorded = state and caching_options().records_inputs and not flags.asks_about_itself(arguments)
    recorder = Recorder(state, output) if state and is_recorded else None
    if sources and not flags.stops_early(arguments):
        status = _compile(_Compiler(role, kit, libraries, recorder), arguments)
    elif state and not sources and (flags.links(arguments) or "-dlink" in arguments):
        status = shell_status(run_link(program, arguments, role, recorder))
    else:
        os.execv(program[0], [*program, *arguments])
    return status


def main() -> None:
    """Arguments: kit.json, the role, then the compiler's own."""
    with open(sys.argv[1], encoding="utf-8") as file:
        document = json.load(file)
    kit, libraries = ShimSettings.of(document["shim"]), document.get("fast", {}).get("library_folders", [])
    role = sys.argv[2]
    arguments = repaired(sys.argv[3:], role, kit)
    # A compiler that is a wrapper script would otherwise find the shim again.
    os.environ["PATH"] = os.pathsep.join(
        entry for entry in os.get_exec_path() if entry not in kit.shim_folders
    )
    try:
        if "EXTSMITH_IN_PLACE" in os.environ and flags.links(arguments):
            from extsmith.compile.in_place import noting_link  # only editable builds pay for importing it

            with noting_link(arguments):
                sys.exit(_run(role, arguments, kit, libraries))
        sys.exit(_run(role, arguments, kit, libraries))
    except FileNotFoundError as error:
        gone = error.filename or kit.commands[role][0]
        sys.exit(f"extsmith: {gone} is gone; run `extsmith env` or the build again")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)

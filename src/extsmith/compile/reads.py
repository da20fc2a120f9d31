"""Finds out what one compile or link read."""

from __future__ import annotations

import os
import re
import subprocess
import time
from functools import cached_property

from extsmith.compile import commands
from extsmith.compile.depfile import headers_in, take_depfile
from extsmith.compile.flags import host_flags_of, sources_of, take_option
from extsmith.compile.headers import NAMES_ITSELF, READS_CLOCK, HeaderScan, Roots
from extsmith.compile.search_path import search_path_of
from extsmith.guest.jit.inputs import COMPILER_VARIABLES, HIP_VARIABLES, NVCC_VARIABLES, Inputs

FORCED_OPTIONS = ("-include", "--pre-include", "-imacros")
_READS_FOLDERS = re.compile(r"-f(profile-use|auto-profile|branch-probabilities|module|prebuilt-module)")
_SHARED_LIBRARY = re.compile(r"\.so(\.\d+)*$")


def _add_named_files(inputs: Inputs, arguments: list[str]) -> None:
    """Response files, plugins, linker scripts and the like, which no tool reports."""
    words = take_option(take_depfile(arguments, "")[0], commands.OUTPUT_OPTIONS)[0]
    words = [word for word in (*words, *commands.expanded(words)) if not word.startswith("-D")]
    parts = {part for word in words for part in (word, word[2:], *re.split("[,=@]", word))}
    for path in sorted(filter(os.path.isfile, parts - set(sources_of(arguments)))):
        inputs.add_file(os.path.join(os.getcwd(), path), linked=_is_shared_library(path))


def _is_shared_library(path: str) -> bool:
    return bool(_SHARED_LIBRARY.search(path))


class CompileReads:
    """One source file's compile. Raises ValueError or OSError if its inputs cannot be found out."""

    def __init__(self, program: list[str], arguments: list[str], role: str, libraries: list[str]) -> None:
        self.program, self.arguments, self.role = program, arguments, role
        self.began_at = time.time_ns()
        self.source = sources_of(arguments)[0]
        self.search = search_path_of(program, arguments, role)
        self.words = commands.expanded([*program[1:], *arguments])
        names = (*COMPILER_VARIABLES, *{"nvcc": NVCC_VARIABLES, "hipcc": HIP_VARIABLES}.get(role, ()))
        self.variables = {name: os.environ[name] for name in names if os.environ.get(name)}
        self._flags = host_flags_of([*self.words, *" ".join(self.variables.values()).split()])
        forced = take_option(self._flags, FORCED_OPTIONS)[1]
        self._searched_for = [name for name in forced if not os.path.isfile(name)]
        self.roots = Roots(self.search, [self.source, *filter(os.path.isfile, forced)])
        self._known_libraries = libraries

    @cached_property
    def own_folders(self) -> list[str]:
        """Those of the search path that are neither the compiler's nor torch's, Python's or the toolkit's."""
        listed = [self.variables.get(name, "") for name in ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")]
        named = [
            *commands.values_of(self._flags, commands.FOLDER_OPTIONS),
            *os.pathsep.join(listed).split(os.pathsep),
        ]
        real_named = set(map(os.path.realpath, filter(None, named)))
        libraries = tuple(os.path.realpath(folder) + "/" for folder in self._known_libraries)
        return [
            folder
            for folder in self.search.folders
            if (real := os.path.realpath(folder)) in real_named and not f"{real}/".startswith(libraries)
        ]

    def scan(self) -> HeaderScan:
        """After the compile, which has to have listed every header."""
        depfile = commands.depfile_of(self.arguments)
        if not depfile:
            raise ValueError("the compiler was not asked for its headers")
        read = depfile.read() + (self._read_by_hip() if self.role.startswith("hip") else [])
        libraries = [folder for folder in self.search.folders if folder not in self.own_folders]
        scan = HeaderScan(self.roots, read, tuple(os.path.join(os.getcwd(), each, "") for each in libraries))
        scan.run(self._searched_for)
        flags = os.fsencode(" ".join(self._flags))
        scan.inputs.reads_clock |= bool(READS_CLOCK.search(flags))
        scan.names_own_path |= bool(NAMES_ITSELF.search(flags))
        if option := next(filter(_READS_FOLDERS.match, self._flags), None):
            scan.inputs.unsure = f"{option} reads files that the compiler does not list"
        return scan

    def _read_by_hip(self) -> list[str]:
        """clang's list leaves out what only the device's side includes. Its preprocessed text shows both."""
        words = [word for word in commands.without_files(self.arguments) if word != "-c"]
        done = subprocess.run([*self.program, *words, "-E", self.source], capture_output=True)
        if done.returncode:
            raise ValueError("the file cannot be preprocessed")
        return list(headers_in(done.stdout.decode("latin-1")))

    def on_disk(self, headers: Inputs) -> Inputs:
        """The record of a scan under this machine's paths, with what else the command depends on."""
        inputs = headers.moved(self.roots.on_disk)
        for folder in self.search.missing:
            inputs.add_search(os.path.join(os.getcwd(), folder.rstrip("/")))
        _add_named_files(inputs, self.arguments)
        return inputs


def inputs_of_link(arguments: list[str], traced: list[str]) -> Inputs:
    """`traced` are the files that the linker says it read."""
    inputs, words = Inputs(), host_flags_of(commands.expanded(arguments))
    traced = [os.path.join(os.getcwd(), path) for path in traced]
    for path in dict.fromkeys(traced):
        inputs.add_file(path, linked=_is_shared_library(path))
    _add_named_files(inputs, arguments)
    named = [*commands.values_of(words, ("-L",)), *os.environ.get("LIBRARY_PATH", "").split(os.pathsep)]
    folders = [os.path.join(os.getcwd(), folder.rstrip("/")) for folder in named if folder]
    folders += [os.path.dirname(path) for path in traced if os.path.basename(path).startswith("lib")]
    for library in commands.values_of(words, ("-l",)):
        names = [library[1:]] if library.startswith(":") else [f"lib{library}.so", f"lib{library}.a"]
        for path in dict.fromkeys(f"{folder}/{name}" for folder in folders for name in names):
            if traced:
                inputs.add_search(path)
            else:  # any of them may have been the one
                inputs.add_file(path, linked=_is_shared_library(path))
    return inputs

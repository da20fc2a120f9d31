"""Records the inputs of one compile or link: the files that it read, and those that it looked for and did not find."""

from __future__ import annotations

import os
import re
import time
from functools import cached_property

from extsmith.compile.commands import without_files
from extsmith.compile.depfile import depfile_of, files_read
from extsmith.compile.header_scan import READS_CLOCK, USES_FILE_PATH, HeaderScan, SearchRoots
from extsmith.compile.search_path import search_path_of
from extsmith.cxx.arguments import (
    FORCED_INCLUDE_OPTIONS,
    INCLUDE_FOLDER_OPTIONS,
    expand_response_files,
    flattened,
    option_values,
    response_files,
    source_files,
    with_linker_options,
    without_options,
)
from extsmith.guest.inputs import COMPILER_VARIABLES, HIP_VARIABLES, NVCC_VARIABLES, Inputs

_READS_FOLDERS = re.compile(r"-f(profile-use|auto-profile|branch-probabilities|module|prebuilt-module)")
_SHARED_LIBRARY = re.compile(r"\.so(\.\d+)*$")


def _add_named_files(inputs: Inputs, arguments: list[str]) -> None:
    """Response files, plugins, linker scripts and the like, which no tool reports."""
    words = without_options(without_files(expand_response_files(arguments)), "-D")
    parts = {part for word in words for part in (word, word[2:], *re.split("[,=@]", word))}
    parts.update(response_files(arguments))
    for path in sorted(filter(os.path.isfile, parts - set(source_files(arguments)))):
        inputs.add_file(os.path.join(os.getcwd(), path), linked=_is_shared_library(path))


def _is_shared_library(path: str) -> bool:
    return bool(_SHARED_LIBRARY.search(path))


class CompileReads:
    """One source file's compile. Raises ValueError or OSError if its inputs cannot be found out."""

    def __init__(self, program: list[str], arguments: list[str], role: str, libraries: list[str]) -> None:
        self.program, self.arguments, self.role = program, arguments, role
        self.began_at = time.time_ns()
        self.source = source_files(arguments)[0]
        self.search = search_path_of(program, arguments, role)
        self.words = expand_response_files([*program[1:], *arguments])
        names = (*COMPILER_VARIABLES, *{"nvcc": NVCC_VARIABLES, "hipcc": HIP_VARIABLES}.get(role, ()))
        self.variables = {name: os.environ[name] for name in names if os.environ.get(name)}
        from_variables = " ".join(self.variables.values()).split()
        self.host_options = flattened([*self.words, *from_variables], nvcc=role == "nvcc")
        forced = option_values(self.host_options, *FORCED_INCLUDE_OPTIONS)
        self._searched_for = [name for name in forced if not os.path.isfile(name)]
        self.roots = SearchRoots(self.search, [self.source, *filter(os.path.isfile, forced)])
        self._known_libraries = libraries

    @cached_property
    def user_folders(self) -> list[str]:
        """The folders of the search path that are not the compiler's, torch's, Python's or the toolkit's."""
        listed = [self.variables.get(name, "") for name in ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")]
        named = [
            *option_values(self.host_options, *INCLUDE_FOLDER_OPTIONS),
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
        """Call this after the compile, which must have been asked for a full depfile."""
        if not depfile_of(self.arguments):
            raise ValueError("the compiler was not asked for its headers")
        read = files_read(self.program, self.arguments, with_system=True, is_hip=self.role.startswith("hip"))
        libraries = [folder for folder in self.search.folders if folder not in self.user_folders]
        scan = HeaderScan(
            self.roots, read, tuple(os.path.join(os.getcwd(), folder, "") for folder in libraries)
        )
        scan.run(self._searched_for)
        flags = os.fsencode(" ".join(self.host_options))
        scan.inputs.reads_clock |= bool(READS_CLOCK.search(flags))
        scan.uses_file_path |= bool(USES_FILE_PATH.search(flags))
        if option := next(filter(_READS_FOLDERS.match, self.host_options), None):
            scan.inputs.unsure = f"{option} reads files that the compiler does not list"
        return scan

    def on_disk(self, headers: Inputs) -> Inputs:
        """A scan's record with this machine's paths, and with the other files that the command depends on."""
        inputs = headers.moved(self.roots.on_disk)
        for folder in self.search.missing:
            inputs.add_search(os.path.join(os.getcwd(), folder.rstrip("/")))
        _add_named_files(inputs, self.arguments)
        return inputs


def inputs_of_link(arguments: list[str], traced: list[str], *, nvcc: bool) -> Inputs:
    """`traced` are the files that the linker says it read."""
    inputs, words = Inputs(), with_linker_options(expand_response_files(arguments), nvcc=nvcc)
    traced = [os.path.join(os.getcwd(), path) for path in traced]
    for path in dict.fromkeys(traced):
        inputs.add_file(path, linked=_is_shared_library(path))
    _add_named_files(inputs, arguments)
    named = [*option_values(words, "-L"), *os.environ.get("LIBRARY_PATH", "").split(os.pathsep)]
    folders = [os.path.join(os.getcwd(), folder.rstrip("/")) for folder in named if folder]
    folders += [os.path.dirname(path) for path in traced if os.path.basename(path).startswith("lib")]
    for library in option_values(words, "-l"):
        names = [library[1:]] if library.startswith(":") else [f"lib{library}.so", f"lib{library}.a"]
        for path in dict.fromkeys(f"{folder}/{name}" for folder in folders for name in names):
            if traced:
                inputs.add_search(path)
            else:  # the linker may have read any of them
                inputs.add_file(path, linked=_is_shared_library(path))
    return inputs

"""Finds out which files a compile read, and reads and writes the depfile, in which -MD lists them for make."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable
from typing import NamedTuple

from extsmith.compile.commands import without_files
from extsmith.compile.diagnostics import Completed
from extsmith.compile.line_markers import Headers, headers_in
from extsmith.cxx.arguments import (
    DEPFILE_OPTIONS,
    NVCC_TARGET_OPTIONS,
    has_option,
    last_value,
    option_values,
    parse_arguments,
    source_files,
    without_options,
)


def _escaped_for_make(name: str) -> str:
    return re.sub(r"([ \t#])", r"\\\1", name.removeprefix("./")).replace("$", "$$")


class Depfile(NamedTuple):
    path: str
    targets: list[str]
    with_system: bool  # it lists system headers too
    with_phony: bool  # it has an empty rule for each header

    def read(self) -> list[str]:
        """The source and its headers."""
        with open(self.path, "rb") as file:
            rule = os.fsdecode(file.read()).replace("\\\n", " ").partition("\n")[0]
        words = re.findall(r"(?:\\[ \t#]|\S)+", re.split(r":(?:\s|$)", rule, maxsplit=1)[-1])
        return [re.sub(r"\\([ \t#])", r"\1", word).replace("$$", "$") for word in words]

    def write(self, source: str, passes: Iterable[Headers]) -> None:
        """For a compile that came from a cache or from preprocessed text. nvcc preprocesses in several passes."""
        listed = dict.fromkeys(
            name
            for headers in passes
            for name, is_system in headers.items()
            if self.with_system or not is_system
        )
        names = [_escaped_for_make(name) for name in listed]
        text = " ".join(self.targets) + ": " + " \\\n ".join([_escaped_for_make(source), *names]) + "\n"
        with open(self.path, "wb") as file:
            file.write(os.fsencode(text + "".join(f"{name}:\n" for name in names if self.with_phony)))

    def write_with_compiler(self, program: list[str], arguments: list[str], source: str) -> Completed:
        """In a run of its own, with -M. nvcc takes that for only one architecture, so it gets its default one."""
        options = without_options(without_files(arguments), "-c", "-dc", *NVCC_TARGET_OPTIONS)
        command = [*program, *options, source, "-M", "-MT", " ".join(self.targets), "-o", self.path]
        return subprocess.run(command, capture_output=True)


def depfile_of(arguments: list[str]) -> Depfile | None:
    """The one that the command asks for."""
    if not has_option(arguments, "-MD", "-MMD"):
        return None
    output = last_value(arguments, "-o") or ""
    targets = [*option_values(arguments, "-MT"), *map(_escaped_for_make, option_values(arguments, "-MQ"))]
    return Depfile(
        path=last_value(arguments, "-MF") or os.path.splitext(output)[0] + ".d",
        targets=targets or [_escaped_for_make(output)],
        with_system=has_option(arguments, "-MD"),
        with_phony=has_option(arguments, "-MP"),
    )


def take_depfile(arguments: list[str]) -> tuple[list[str], Depfile | None]:
    """Splits off the options that ask for a depfile."""
    depfile = depfile_of(arguments)
    return without_options(arguments, *DEPFILE_OPTIONS) if depfile else arguments, depfile


def with_full_depfile(arguments: list[str], spare_file: str) -> list[str]:
    """Makes the compiler list system headers too, in `spare_file` if the build has not asked for a depfile."""
    arguments = [
        word
        for name, _, words in parse_arguments(arguments)
        for word in (("-MD",) if name == "-MMD" else words)
    ]
    # With -Wp,-MD the build has a depfile already, and ours would replace it.
    if has_option(arguments, "-MD") or any(word.startswith("-Wp,-M") for word in arguments):
        return arguments
    return [*arguments, "-MD", "-MF", spare_file]


def files_read(
    program: list[str], arguments: list[str], *, with_system: bool, is_hip: bool = False
) -> list[str]:
    """The sources and headers of a finished compile. Raises ValueError if the compiler does not list them.

    They come from the compile's own depfile if that is complete enough, and otherwise from another run.
    """
    depfile, sources = depfile_of(arguments), source_files(arguments)
    if depfile and (depfile.with_system or not with_system) and os.path.isfile(depfile.path):
        files = depfile.read()
    else:
        files = []
        for source in sources:
            with tempfile.NamedTemporaryFile() as listing:
                temporary = Depfile(listing.name, ["target"], with_system=True, with_phony=False)
                if temporary.write_with_compiler(program, arguments, source).returncode:
                    raise ValueError("the compiler does not list the headers")
                files += temporary.read()
    if is_hip:  # clang's list leaves out what only the device pass includes, but its line markers show both
        options = without_options(without_files(arguments), "-c")
        done = subprocess.run([*program, *options, "-E", *sources], capture_output=True)
        if done.returncode:
            raise ValueError("the file cannot be preprocessed")
        files += headers_in(done.stdout.decode("latin-1"))
    return files

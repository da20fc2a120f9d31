"""Finds the inputs of a command that compiles and links in one step, as compile scripts often do."""

from __future__ import annotations

import os
import tempfile

from extsmith.compile.commands import without_files
from extsmith.compile.depfile import depfile_of, with_full_depfile
from extsmith.compile.reads import CompileReads, inputs_of_link
from extsmith.cxx.arguments import source_files, without_options
from extsmith.guest.inputs import Inputs


def inputs_of_one_step(program: list[str], arguments: list[str], role: str, libraries: list[str]) -> Inputs:
    """Preprocesses each source again. Raises ValueError or OSError if the inputs cannot be found out."""
    inputs = inputs_of_link(without_options(arguments, "-o"), [], nvcc=role == "nvcc")
    with tempfile.TemporaryDirectory(prefix="extsmith-") as scratch:
        for source in source_files(arguments):
            words = [*without_files(arguments), "-c", source, "-o", os.path.join(scratch, "unused.o")]
            words = with_full_depfile(words, os.path.join(scratch, "headers.d"))
            reads, depfile = CompileReads(program, words, role, libraries), depfile_of(words)
            if not depfile or depfile.write_with_compiler(program, words, source).returncode:
                raise ValueError(f"the compiler does not list the headers of {source}")
            inputs.update(reads.on_disk(reads.scan().inputs))
    return inputs

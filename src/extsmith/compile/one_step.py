"""Finds the inputs of a command that compiles and links in one step, as compile scripts often do."""

from __future__ import annotations

import os
import subprocess
import tempfile

from extsmith.compile.commands import without_files
from extsmith.compile.depfile import with_full_depfile
from extsmith.compile.reads import CompileReads, inputs_of_link
from extsmith.cxx.arguments import DEPFILE_OPTIONS, source_files, without_options
from extsmith.guest.inputs import Inputs


def inputs_of_one_step(program: list[str], arguments: list[str], role: str, libraries: list[str]) -> Inputs:
    """Preprocesses each source again. Raises ValueError or OSError if the inputs cannot be found out."""
    inputs = inputs_of_link(without_options(arguments, "-o"), [], nvcc=role == "nvcc")
    options = without_files(without_options(arguments, "-o", "-c", *DEPFILE_OPTIONS))
    with tempfile.TemporaryDirectory(prefix="extsmith-") as scratch:
        for source in source_files(arguments):
            words = [*options, "-c", source, "-o", os.path.join(scratch, "preprocessed")]
            words = with_full_depfile(words, os.path.join(scratch, "headers.d"))
            reads = CompileReads(program, words, role, libraries)
            command = [*program, *("-E" if word == "-c" else word for word in words)]
            if subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode:
                raise ValueError(f"{source} cannot be preprocessed by itself")
            inputs.update(reads.on_disk(reads.scan().inputs))
    return inputs

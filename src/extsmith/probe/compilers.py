"""Identifies a host compiler from its predefined macros."""

from __future__ import annotations

import os
import platform
import re
import shutil
from pathlib import Path

from extsmith.model.environment import Compiler
from extsmith.probe.discover import Candidate, is_wrapper_folder, named_program, sibling_driver
from extsmith.system.processes import ask

# These includes fail if the driver has no cc1plus, or the C or C++ headers are missing.
_PROBE_SOURCE = "#include <cstddef>\n#include <limits.h>\n"


def _c_driver(candidate: Candidate) -> Path | None:
    named = named_program("CC")
    if named and named.is_file() and "CC" in candidate.plain_roles:
        return named
    sibling = sibling_driver(candidate.path, cxx=False)
    sibling = sibling or sibling_driver(candidate.path.resolve(), cxx=False)
    if sibling or candidate.origin != "CXX":
        return sibling
    # A wrapper script such as mpicxx has no matching C driver, so use the one that a plain build would.
    usual = (named, *(Path(found) for name in ("gcc", "cc") if (found := _which_outside_wrappers(name))))
    return next((program for program in usual if program and program.is_file()), None)


def _which_outside_wrappers(name: str) -> str | None:
    folders = (folder for folder in os.get_exec_path() if not is_wrapper_folder(Path(folder)))
    return shutil.which(name, path=os.pathsep.join(folders))


def probe_compiler(candidate: Candidate) -> Compiler:
    path, origin = candidate.path, candidate.origin
    if not os.path.exists(path):
        return Compiler(name="compiler", path=path, origin=origin, problem="there is no such program")
    answer = ask([path, "-x", "c++", "-dM", "-E", "-"], stdin=_PROBE_SOURCE)
    macros = {
        name: int(value) for name, value in re.findall(r"^#define (\w+) (\d{1,9})$", answer.output, re.M)
    }
    if not answer.ok or "__GNUC__" not in macros:
        problem = "it is neither gcc nor clang" if answer.ok else f"it cannot compile C++: {answer.complaint}"
        return Compiler(name="compiler", path=path, origin=origin, problem=problem)
    if "__clang__" in macros:
        family, parts = "clang", ("__clang_major__", "__clang_minor__", "__clang_patchlevel__")
    else:
        family, parts = "gcc", ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__")
    c_path = _c_driver(candidate)
    return Compiler(
        name=family,
        version=tuple(macros.get(part, 0) for part in parts),
        path=path,
        origin=origin,
        problem=_problem(macros, c_path),
        c_path=c_path,
        plain_roles=candidate.plain_roles,
        libstdcxx_release=macros.get("_GLIBCXX_RELEASE"),
        glibc=(macros["__GLIBC__"], macros["__GLIBC_MINOR__"]) if "__GLIBC_MINOR__" in macros else None,
    )


def _problem(macros: dict[str, int], c_path: Path | None) -> str | None:
    processor = platform.machine()
    if processor in ("x86_64", "aarch64") and f"__{processor}__" not in macros:
        return f"it does not compile for {processor}"
    if "_LIBCPP_VERSION" in macros:
        return "it uses libc++, and torch is built with libstdc++"
    if {"__NVCOMPILER", "__INTEL_COMPILER"} & macros.keys():
        return "it is neither gcc nor clang"
    return None if c_path else "it is not one of a pair of C and C++ drivers"

"""Recognises trial compiles, with which a build script asks whether a header, a flag or a GPU target is supported.

A trial's failure is an answer, and repairing it would send the project down another path than under pip.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from extsmith.cxx.arguments import has_option, last_value, source_files

_CMAKE_CHECK = r"CMake(Scratch|Tmp)|CompilerId|CompilerABI"
_CMAKE_COMPILER_CHECK = r"CompilerId|CompilerABI"
_OTHER_CHECK = r"(^|/)conftest\.\w+$|/meson-private/"  # autoconf's and Meson's
_REPAIRS_FILE = "extsmith-repairs"  # in CMakeFiles
_COMMENT_OR_DIRECTIVE = (
    rb'(?ms)/\*.*?\*/|//[^\n]*|^[ \t]*#(?![ \t]*include[ \t]*("|\w|<[^>\n]*\.c(c|pp|u)?>))[^\n]*'
)
_ONLY_MAIN = rb"\s*(int\s+main\s*\([^()]*\)\s*\{[^{}]*\}\s*)?"
_MAX_TRIAL_BYTES = 4096


def is_cmake_check(sources: list[str]) -> bool:
    """Whether this is one of CMake's test compiles, for the project or for CMake itself."""
    return bool(re.search(_CMAKE_CHECK, " ".join([os.getcwd(), *sources])))


def is_compiler_check(arguments: list[str]) -> bool:
    """Whether CMake is testing that the compiler works at all. If it does not, the build stops."""
    return bool(re.search(_CMAKE_COMPILER_CHECK, " ".join([os.getcwd(), *arguments])))


def _is_temporary(source: str) -> bool:
    """Whether the source is in a file or folder with a name from `tempfile`, and the build runs elsewhere."""
    path = Path(source).resolve()
    entry = path if path.parent == Path(tempfile.gettempdir()).resolve() else path.parent
    return bool(re.fullmatch(r"tmp\w{8}(\.\w+)?", entry.name)) and not Path.cwd().is_relative_to(entry)


def _has_no_code(source: str) -> bool:
    """Whether the file only includes libraries' headers, and perhaps has a short `main`."""
    if not os.path.isfile(source) or os.path.getsize(source) > _MAX_TRIAL_BYTES:
        return False
    return bool(re.fullmatch(_ONLY_MAIN, re.sub(_COMMENT_OR_DIRECTIVE, b"", Path(source).read_bytes())))


def is_trial(arguments: list[str]) -> bool:
    sources = source_files(arguments)
    if is_cmake_check(sources):
        return not is_compiler_check(arguments)
    if last_value(arguments, "-o") == os.devnull:
        return True
    # Only a real compile asks for a depfile, or has the name of its extension.
    if has_option(arguments, "-MD", "-MMD") or any("TORCH_EXTENSION_NAME" in word for word in arguments):
        return False
    return bool(sources) and all(
        re.search(_OTHER_CHECK, os.path.abspath(source)) or _is_temporary(source) or _has_no_code(source)
        for source in sources
    )


def _repairs_file() -> Path | None:
    return next((path / _REPAIRS_FILE for path in Path.cwd().parents if path.name == "CMakeFiles"), None)


def record_project_repairs(names: Iterable[str]) -> None:
    """Records the GPU targets and the host compiler that failed CMake's compiler check.

    CMake passes them to every trial too, where they are not what the trial asks about.
    """
    if (names := list(names)) and (path := _repairs_file()):
        with path.open("ab") as file:
            file.writelines(os.fsencode(f"{name}\n") for name in names)


def project_repairs() -> set[str]:
    if path := _repairs_file():
        with suppress(FileNotFoundError):
            return set(os.fsdecode(path.read_bytes()).splitlines())
    return set()

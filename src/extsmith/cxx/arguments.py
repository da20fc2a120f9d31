"""Parses the command lines of gcc, clang, hipcc and nvcc.

Each option has one name here, whichever spelling the command uses: `--include-path dir`, `-I dir` and `-Idir` are
all "-I". The compiler wrapper imports this for every compile, so it uses only a little of the standard library.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu", ".cuh", ".hip")
INCLUDE_FOLDER_OPTIONS = (
    "-iquote",
    "-I",
    "-isystem",
    "-idirafter",
)  # in the order in which they are searched
FORCED_INCLUDE_OPTIONS = ("-include", "-imacros")
DEPFILE_OPTIONS = ("-MD", "-MMD", "-MP", "-MF", "-MT", "-MQ")
NVCC_TARGET_OPTIONS = ("-gencode", "-arch", "-code")

_LONG_NAMES = {
    # gcc and clang
    "--include-directory": "-I",
    "--include-directory-after": "-idirafter",
    "--include": "-include",
    "--imacros": "-imacros",
    "--library-directory": "-L",
    "--language": "-x",
    "--output": "-o",
    # nvcc
    "--include-path": "-I",
    "--system-include": "-isystem",
    "--pre-include": "-include",
    "--library-path": "-L",
    "--library": "-l",
    "--x": "-x",
    "--output-file": "-o",
    "--options-file": "-optf",
    "--compiler-bindir": "-ccbin",
    "--compiler-options": "-Xcompiler",
    "--linker-options": "-Xlinker",
    "--ptxas-options": "-Xptxas",
    "--nvlink-options": "-Xnvlink",
    "--threads": "-t",
    "--generate-code": "-gencode",
    "--gpu-architecture": "-arch",
    "--gpu-code": "-code",
    "--relocatable-device-code": "-rdc",
    "--device-c": "-dc",
    "--device-link": "-dlink",
    "--dlink-time-opt": "-dlto",
    "--lto": "-lto",
    "--ptx": "-ptx",
    "--cubin": "-cubin",
    "--run": "-run",
    "--generate-dependencies": "-M",
    "--generate-nonsystem-dependencies": "-MM",
    "--generate-dependencies-with-compile": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "-MMD",
    "--generate-dependency-targets": "-MP",
    "--dependency-output": "-MF",
    "--dependency-target-name": "-MT",
    # both
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--std": "-std",
    "--compile": "-c",
    "--preprocess": "-E",
    "--shared": "-shared",
    # hipcc
    "--amdgpu-target": "--offload-arch",
    "--cuda-gpu-arch": "--offload-arch",
}
# The value is the next word, unless it is joined to the option.
_JOINABLE = (
    *INCLUDE_FOLDER_OPTIONS,
    *FORCED_INCLUDE_OPTIONS,
    *("-D", "-U", "-L", "-l", "-B", "-o", "-x", "-MF", "-MT", "-MQ"),
)
# The value is the next word, unless it follows "=".
_TAKES_A_VALUE = {
    *_JOINABLE,
    *("-std", "-Xpreprocessor", "-Xassembler", "-Xlinker", "--param", "--sysroot", "-isysroot"),
    *("-Xclang", "-mllvm", "-include-pch", "--offload-arch"),
    *NVCC_TARGET_OPTIONS,
    *("-optf", "-ccbin", "-rdc", "-odir", "-ldir", "-opt-info"),
    *("-Xcompiler", "-Xptxas", "-Xnvlink", "-Xfatbin", "-Xcudafe"),
    # Of cudafe++ and cicc, which nvcc runs.
    *("--orig_src_file_name", "--orig_src_path_name", "--gen_c_file_name", "--gen_device_file_name"),
    *("--stub_file_name", "--module_id_file_name"),
}
# nvcc's switches that would otherwise read as -l or -o with a joined value.
_NVCC_SWITCHES = {"-lib", "-link", "-lineinfo", "-lto", "-ltoir", "-objtemp", "-optix-ir"}
_JOINED = re.compile("|".join([*_JOINABLE, r"-W[pla],", r"-t(?=\d+$)"]))
# For gcc, a folder that begins with "=" is below the sysroot. For nvcc the "=" is only a separator.
_FOLDER_OPTIONS = (*INCLUDE_FOLDER_OPTIONS, "-L")
_NVCC_LISTS = {"-I", "-isystem", "-include", "-D", "-U", "-L", "-l", "-optf", "-Xcompiler", "-Xlinker"}
_NVCC_LIST_ITEM = re.compile(r'(?:"[^"]*"|\\,|[^,])+')
_GCC_FILE_WORD = re.compile(r"""(?s)(?:\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\S)+""", re.ASCII)
_GCC_FILE_QUOTING = re.compile(r"""(?s)\\(.)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'""")
_NVCC_FILE_WORD = re.compile(r'(?:\\.|"(?:\\.|[^"\\])*"|\S)+', re.ASCII)


class Argument(NamedTuple):
    """An option with its value, or an input file."""

    name: str  # empty for an input file
    value: str  # empty for a switch
    words: tuple[str, ...]  # as the command spells it

    @property
    def is_source(self) -> bool:
        return not self.name and self.value.endswith(SOURCE_SUFFIXES)

    def values(self, *, nvcc: bool) -> list[str]:
        """nvcc takes a comma-separated list where gcc takes one value."""
        if not nvcc or self.name not in _NVCC_LISTS:
            return [self.value]
        items = [item.replace("\\,", ",") for item in _NVCC_LIST_ITEM.findall(self.value.removeprefix("="))]
        return items if self.name in ("-D", "-Xcompiler") else [item.replace('"', "") for item in items]


def _argument(word: str, following: str | None) -> Argument:
    if not word.startswith("-") or word == "-":
        return Argument("", word, (word,))
    spelling, equals, value = word.partition("=")
    name = _LONG_NAMES.get(spelling, spelling)
    # gcc's -t is a switch for the linker, and nvcc's takes a number.
    takes_a_value = name in _TAKES_A_VALUE or (name == "-t" and (following or "").isdigit())
    if takes_a_value and not equals:
        return (
            Argument(name, "", (word,)) if following is None else Argument(name, following, (word, following))
        )
    if spelling in _FOLDER_OPTIONS:
        return Argument(name, equals + value, (word,))
    if not takes_a_value and name not in _NVCC_SWITCHES and (joined := _JOINED.match(word)):
        return Argument(joined[0], word[joined.end() :], (word,))
    return Argument(name, value, (word,))


@lru_cache(maxsize=64)  # the wrapper asks many questions about the same few commands
def _parse(words: tuple[str, ...]) -> tuple[Argument, ...]:
    arguments, index = [], 0
    while index < len(words):
        arguments.append(_argument(words[index], words[index + 1] if index + 1 < len(words) else None))
        index += len(arguments[-1].words)
    return tuple(arguments)


def parse_arguments(words: Iterable[str]) -> tuple[Argument, ...]:
    """Response files are not read, and what is passed on to another tool stays the value of its option."""
    return _parse(tuple(words))


def words_of(arguments: Iterable[Argument]) -> list[str]:
    return [word for argument in arguments for word in argument.words]


def has_option(words: Iterable[str], *names: str) -> bool:
    return any(argument.name in names for argument in parse_arguments(words))


def option_values(words: Iterable[str], *names: str, nvcc: bool = False) -> list[str]:
    arguments = (argument for argument in parse_arguments(words) if argument.name in names)
    return [value for argument in arguments for value in argument.values(nvcc=nvcc)]


def last_value(words: Iterable[str], name: str) -> str | None:
    return next(reversed(option_values(words, name)), None)


def without_options(words: Iterable[str], *names: str) -> list[str]:
    return words_of(argument for argument in parse_arguments(words) if argument.name not in names)


def source_files(words: Iterable[str]) -> list[str]:
    return [argument.value for argument in parse_arguments(words) if argument.is_source]


def shell_words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # the compiler will report the unclosed quote
        return text.split()


def host_compiler_options(words: Iterable[str]) -> list[str]:
    """The words that nvcc's -Xcompiler passes on. nvcc gives them to a shell."""
    return [word for value in option_values(words, "-Xcompiler", nvcc=True) for word in shell_words(value)]


def flattened(words: Iterable[str], *, nvcc: bool) -> list[str]:
    """Every option that reaches the compiler or its preprocessor, as gcc spells it. For reading, not for running.

    nvcc's lists become one option for each item, and -Xcompiler, -Wp, -Xpreprocessor and -Xclang are unwrapped.
    """
    words = list(words)
    if nvcc:
        own: list[str] = []
        for argument in parse_arguments(without_options(words, "-Xcompiler")):
            if argument.name in _NVCC_LISTS:
                own += (word for value in argument.values(nvcc=True) for word in (argument.name, value))
            else:
                own += argument.words
        words = [*host_compiler_options(words), *own]
    return _unwrapped(words, "-Wp,", "-Xpreprocessor", "-Xclang")


def with_linker_options(words: Iterable[str], *, nvcc: bool) -> list[str]:
    """As `flattened`, with -Wl and -Xlinker unwrapped too."""
    return _unwrapped(flattened(words, nvcc=nvcc), "-Wl,", "-Xlinker")


def _unwrapped(words: list[str], *wrappers: str) -> list[str]:
    passed_on: list[str] = []
    for name, value, _ in parse_arguments(words):
        if name in wrappers:
            passed_on += value.split(",") if name.endswith(",") else [value]
    return [*without_options(words, *wrappers), *passed_on]


def include_folders(words: Iterable[str], *, nvcc: bool) -> list[str]:
    """The folders that the command names, in the order in which they are searched."""
    flat = flattened(words, nvcc=nvcc)
    return [folder for name in INCLUDE_FOLDER_OPTIONS for folder in option_values(flat, name)]


def _unquoted_as_by_gcc(word: str) -> str:
    """Unlike in a shell, a backslash escapes inside single quotes too."""
    return _GCC_FILE_QUOTING.sub(
        lambda found: found[1] or re.sub(r"(?s)\\(.)", r"\1", found[2] or found[3] or ""), word
    )


def _unquoted_as_by_nvcc(word: str) -> str:
    """nvcc knows only double quotes, and removes quotes and backslashes twice. An escaped comma is left for `values`."""
    return re.sub(r'\\([^,])|"', r"\1", re.sub(r'\\(.)|"', r"\1", word))


def _words_in_file(path: str, *, nvcc: bool) -> list[str]:
    with open(path, "rb") as file:
        text = os.fsdecode(file.read())
    if nvcc:
        return [_unquoted_as_by_nvcc(word) for word in _NVCC_FILE_WORD.findall(text)]
    return [_unquoted_as_by_gcc(word) for word in _GCC_FILE_WORD.findall(text)]


def _expand(words: Iterable[str], read: list[str], enclosing: tuple[str, ...]) -> Iterator[str]:
    for argument in parse_arguments(words):
        nvcc = argument.name == "-optf"
        paths = argument.values(nvcc=True) if nvcc else []
        # gcc expands @file wherever it stands, as after -Xlinker.
        if not nvcc and argument.words[-1].startswith("@") and argument.name != "-Xcompiler":
            paths = [argument.words[-1][1:]]
        readable = [path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)]
        if not paths or readable != paths or any(path in enclosing for path in paths):
            yield from argument.words
            continue
        yield from () if nvcc else argument.words[:-1]
        for path in paths:
            read.append(path)
            yield from _expand(_words_in_file(path, nvcc=nvcc), read, (*enclosing, path))


def expand_response_files(words: Iterable[str]) -> list[str]:
    """Replaces `@file` and nvcc's `-optf file` by their words. One that cannot be read stays as it is."""
    return list(_expand(words, [], ()))


def response_files(words: Iterable[str]) -> list[str]:
    """The files that `expand_response_files` reads, nested ones included."""
    read: list[str] = []
    list(_expand(words, read, ()))
    return read


def effective_nvcc_arguments(words: Iterable[str]) -> list[str]:
    """With the words of NVCC_PREPEND_FLAGS, NVCC_APPEND_FLAGS and options files in their places."""
    before, after = (shell_words(os.environ.get(f"NVCC_{end}_FLAGS", "")) for end in ("PREPEND", "APPEND"))
    return expand_response_files([*before, *words, *after])

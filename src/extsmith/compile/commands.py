"""Tells what a compiler command does, and removes the parts of it that a caller does not need."""

from __future__ import annotations

import os
import re

from extsmith.cxx.arguments import (
    DEPFILE_OPTIONS,
    FORCED_INCLUDE_OPTIONS,
    INCLUDE_FOLDER_OPTIONS,
    expand_response_files,
    has_option,
    option_values,
    parse_arguments,
    without_options,
    words_of,
)

_PREPROCESSOR_OPTIONS = (*INCLUDE_FOLDER_OPTIONS, *FORCED_INCLUDE_OPTIONS, "-D", "-U", "-Wp,")
_ABOUT_ITSELF = re.compile(r"-[vV]|--version|--help|-dump(fullversion|version|machine)|--list-gpu-\w+")
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx")
_COMPILER_PARTS = ("as", "cc1", "cc1plus", "include", "specs")
_USES_OTHER_FILES = re.compile(
    r"(^|[,= ])(@|-Wp,-M|-MJ|-Xclang|(-x)?[\w+]+-header$|-aux-info|--?dryrun|-###|--?time$|-optf|--options-file|"
    r"--?(coverage|save-temps|keep|specs|include-pch)"
    r"|-gsplit-dwarf|-g(gdb)?3|-Wa,.*-a|-f(profile|auto-profile|test-coverage|plugin|pass-plugin|module|pch|dump"
    r"|stack-usage|time-trace|opt-info|save-optim|callgraph|sanitize-\w+list))"
)


def makes_object(arguments: list[str]) -> bool:
    return has_option(arguments, "-c", "-dc")


def stops_early(arguments: list[str]) -> bool:
    """Whether the compiler stops before it makes an object."""
    return has_option(arguments, "-E", "-M", "-MM", "-S", "-fsyntax-only", "-ptx", "-cubin")


def _precompiles_a_header(arguments: list[str]) -> bool:
    return any(
        value.endswith("-header") if name == "-x" else not name and value.endswith(_HEADER_SUFFIXES)
        for name, value, _ in parse_arguments(arguments)
    )


def links(arguments: list[str]) -> bool:
    stops_before_linking = (
        makes_object(arguments) or stops_early(arguments) or has_option(arguments, "-dlink")
    )
    return (
        has_option(arguments, "-o", "-shared")
        and not stops_before_linking
        and not _precompiles_a_header(arguments)
    )


def asks_about_itself(arguments: list[str]) -> bool:
    """Whether the command only asks the compiler for its version or the like."""
    return all(map(_ABOUT_ITSELF.fullmatch, without_options(arguments, "-ccbin")))


def uses_torch(arguments: list[str]) -> bool:
    """Whether torch's headers are on the include path, which CMake may give in a response file."""
    words = expand_response_files(arguments)
    return any("torch/include" in word or "torch/lib/include" in word for word in words)


def uses_other_files(arguments: list[str]) -> bool:
    """Whether the command reads or writes more than the source, its headers, the object and the depfile."""
    passed_on = option_values(arguments, "-Xcompiler", "-Xpreprocessor")
    writes_second_depfile = any(re.search(r"""(^|[,'" ])-M""", value) for value in passed_on)
    return writes_second_depfile or any(map(_USES_OTHER_FILES.search, arguments))


def without_linking(arguments: list[str]) -> list[str]:
    """Removes what only the linker reads, such as the -B folder of conda's Pythons, which holds only an ld."""
    prefixes = [folder + slash for folder in option_values(arguments, "-B") for slash in ("", "/")]
    if any(os.path.exists(prefix + name) for prefix in prefixes for name in _COMPILER_PARTS):
        raise ValueError("-B replaces a part of the compiler")
    return without_options(arguments, "-B", "-L", "-Wl,")


def without_files(arguments: list[str]) -> list[str]:
    """Removes the sources, the output and the depfile."""
    rest = parse_arguments(without_options(arguments, "-o", *DEPFILE_OPTIONS))
    return words_of(argument for argument in rest if not argument.is_source)


def without_preprocessing(arguments: list[str], source: str) -> list[str]:
    """The options for compiling preprocessed text, without any input or output."""
    rest = without_options(without_files(arguments), *_PREPROCESSOR_OPTIONS, "-x")
    return [word for word in rest if word != source]

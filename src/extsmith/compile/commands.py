"""Takes a compile command apart: what it does wherever it runs, and what is this machine's."""

from __future__ import annotations

import os
import re
import shlex

from extsmith.compile.depfile import Depfile, take_depfile
from extsmith.compile.flags import sources_of, take_option

FOLDER_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include")
OUTPUT_OPTIONS = ("-o", "--output-file")
# Options that read or write other files than the source, its headers, the object and their list.
_TIED_TO_MACHINE = re.compile(
    r"(^|[,= ])(@|-Wp,-M|-MJ|-Xclang|(-x)?[\w+]+-header$|-aux-info|--?dryrun|-###|--?time$|-optf|--options-file|"
    r"--?(coverage|save-temps|keep|specs|include-pch)"
    r"|-gsplit-dwarf|-g(gdb)?3|-Wa,.*-a|-f(profile|auto-profile|test-coverage|plugin|pass-plugin|module|pch|dump"
    r"|stack-usage|time-trace|opt-info|save-optim|callgraph|sanitize-\w+list))"
)


def is_tied_to_machine(arguments: list[str]) -> bool:
    return any(map(_TIED_TO_MACHINE.search, arguments))


def expanded(arguments: list[str]) -> list[str]:
    """With the words of its response files, in which CMake puts the include folders."""
    result, words = [], iter(arguments)
    for word in words:
        file = next(words, "") if word in ("--options-file", "-optf") else None
        file = word.partition("=")[2] if word.startswith(("--options-file=", "-optf=")) else file
        file = word[1:] if word.startswith("@") else file
        if file is None:
            result.append(word)
        else:
            with open(file, "rb") as stream:
                result += shlex.split(os.fsdecode(stream.read()))
    return result


def for_compiling(arguments: list[str]) -> list[str]:
    """Expanded, and less what only the linker reads. conda's Pythons pass a -B folder that has an ld alone."""
    rest, folders = take_option(take_option(expanded(arguments), ("-L",))[0], ("-B",))
    folders += [word[2:] for word in rest if word.startswith("-B")]
    of_compiler = ("as", "cc1", "cc1plus", "include", "specs")
    if any(
        os.path.exists(f"{each}{slash}{name}")
        for each in folders
        for slash in ("", "/")
        for name in of_compiler
    ):
        raise ValueError("the command brings parts of a compiler")
    return [word for word in rest if not word.startswith(("-B", "-L", "-Wl,"))]


def without_files(arguments: list[str]) -> list[str]:
    """Less the source, the object and the list of headers."""
    sources = sources_of(arguments)
    rest = take_option(take_depfile(arguments, "")[0], OUTPUT_OPTIONS)[0]
    return [word for word in rest if word not in sources]


def without_folders(arguments: list[str]) -> list[str]:
    return [word for word in take_option(arguments, FOLDER_OPTIONS)[0] if not word.startswith(FOLDER_OPTIONS)]


def last_value(arguments: list[str], names: tuple[str, ...]) -> str | None:
    return next(reversed(take_option(arguments, names)[1]), None)


def values_of(words: list[str], options: tuple[str, ...]) -> list[str]:
    """Of `-Ivalue`, `-I value` and `-I=value`, also where the driver passes them on with commas."""
    parts = [part for word in words for part in (word.split(",") if word.startswith("-W") else [word])]
    return [
        part[len(option) :].removeprefix("=") or following
        for part, following in zip(parts, [*parts[1:], ""], strict=False)
        for option in options
        if part.startswith(option)
    ]


def depfile_of(arguments: list[str]) -> Depfile | None:
    return take_depfile(arguments, last_value(arguments, OUTPUT_OPTIONS) or "")[1]

"""Takes a compile command apart: what it does wherever it runs, and what is this machine's."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Mapping

from extsmith.compile.flags import sources_of, take_option

FOLDER_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include")
OUTPUT_OPTIONS = ("-o", "--output-file")
LISTING_OPTIONS = ("-MF", "--dependency-output")
TARGET_OPTIONS = ("-MT", "-MQ", "--dependency-target-name")
_ASKS_FOR_LISTING = re.compile(r"-MM?D$|-MP$|--generate-(nonsystem-)?dependenc")
# Options that read or write other files than the source, its headers, the object and their list, and those of HIP.
_TIED_TO_MACHINE = re.compile(
    r"(^|[,= ])(@|-Wp,-M|-Xclang|--(offload|cuda-gpu)-arch|--amdgpu|"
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
    rest = take_option(arguments, (*OUTPUT_OPTIONS, *LISTING_OPTIONS, *TARGET_OPTIONS))[0]
    return [word for word in rest if word not in sources and not _ASKS_FOR_LISTING.match(word)]


def without_folders(arguments: list[str]) -> list[str]:
    return [word for word in take_option(arguments, FOLDER_OPTIONS)[0] if not word.startswith(FOLDER_OPTIONS)]


def last_value(arguments: list[str], names: tuple[str, ...]) -> str | None:
    return next(reversed(take_option(arguments, names)[1]), None)


def listing_of(arguments: list[str]) -> str | None:
    """The file in which the command lists its headers."""
    if not any(_ASKS_FOR_LISTING.match(word) and word != "-MP" for word in arguments):
        return None
    output = last_value(arguments, OUTPUT_OPTIONS) or ""
    return last_value(arguments, LISTING_OPTIONS) or os.path.splitext(output)[0] + ".d"


def read_listing(file: str) -> list[str]:
    with open(file, "rb") as stream:
        rule = os.fsdecode(stream.read()).replace("\\\n", " ").partition("\n")[0]
    words = re.findall(r"(?:\\[ #]|\S)+", re.split(r":(?:\s|$)", rule, maxsplit=1)[-1])
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]


def write_listing(arguments: list[str], paths: list[str]) -> None:
    """As the compiler would have, if the command asks for it."""

    def escaped(path: str) -> str:
        return re.sub(r"([ #])", r"\\\1", path).replace("$", "$$")

    if not (file := listing_of(arguments)):
        return
    targets = take_option(arguments, ("-MT", "--dependency-target-name"))[1]
    targets += map(escaped, take_option(arguments, ("-MQ",))[1])
    target = " ".join(targets) or escaped(last_value(arguments, OUTPUT_OPTIONS) or "")
    rules = [" \\\n ".join([f"{target}:", *map(escaped, paths)])]
    rules += [f"{escaped(path)}:" for path in paths[1:]] if "-MP" in arguments else []
    with open(file, "wb") as stream:
        stream.write(os.fsencode("\n".join(rules) + "\n"))


def nvcc_plan(command: list[str], variables: Mapping[str, str]) -> tuple[dict[str, str], list[list[str]]]:
    """The variables that nvcc would set and the commands that it would run. ValueError if it will not say."""
    done = subprocess.run([*command, "--dryrun"], env=variables, capture_output=True)
    lines = [os.fsdecode(line[3:]) for line in done.stderr.splitlines() if line.startswith(b"#$ ")]
    if done.returncode or not lines:
        raise ValueError("nvcc has no plan for this command")
    settings, steps = dict(variables), []
    for line in lines:
        if assignment := re.match(r"(\w+)=(.*)", line):
            settings[assignment[1]] = assignment[2]
        elif not line.startswith(("-- Filter Dependencies", "rm ")):
            line = line.replace("$CICC_PATH", settings.get("CICC_PATH", ""), 1)
            if re.search(r"(?<!\\)[$`]| > ", line):
                raise ValueError("nvcc's plan needs a shell")
            steps.append(shlex.split(line))
    return settings, steps

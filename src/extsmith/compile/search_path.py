"""Asks a compiler where it looks for headers, and what tells it from another compiler wherever it is installed."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from typing import NamedTuple

from extsmith.compile import commands
from extsmith.compile.flags import sources_of, take_option
from extsmith.compile.nvcc_plan import plan_of

_SEARCH_LIST = re.compile(
    r'(?s)#include "\.\.\." search starts here:\n(.*?)#include <\.\.\.> search starts here:\n(.*?)End of search list'
)


class SearchPath(NamedTuple):
    folders: list[str]  # as the compiler spells them
    quote_only: int  # how many of the first folders serve only #include "…"
    missing: list[str]  # named, but neither there nor among the folders
    traits: list[str]  # the compiler's version, target, predefined macros and steps, with no path


def _sizes(programs: list[str]) -> list[str]:
    """A part of a compiler, such as ptxas, can be exchanged while the version stays the same."""
    return [str(os.path.getsize(program)) for program in programs if os.path.isfile(program)]


def _nvcc_preprocessor(command: list[str]) -> tuple[list[str], list[str]]:
    """The command of its first pass, and its steps, which show what `native` and its variables come to."""
    steps = plan_of(command, os.environ).steps
    words = [word for step in steps for word in step if "/" not in word and "tmpxft" not in word]
    first = next((step for step in steps if "-E" in step), None)
    if not first:
        raise ValueError("nvcc does not preprocess this file")
    return commands.without_files(first), [*words, *_sizes([step[0] for step in steps if "-x" not in step])]


def search_path_of(program: list[str], arguments: list[str], role: str) -> SearchPath:
    """Raises ValueError or OSError if the compiler does not tell."""
    if role == "nvcc":
        command, traits = _nvcc_preprocessor([*program, *arguments])
    else:
        command, traits = [*program, *commands.without_files(commands.expanded(arguments))], []
    command = [word for word in take_option(command, ("-include", "-imacros"))[0] if word not in ("-c", "-E")]
    with tempfile.NamedTemporaryFile(suffix=os.path.splitext(sources_of(arguments)[0])[1]) as empty:
        done = subprocess.run(
            [*command, "-E", "-dM", "-v", empty.name],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, "LC_ALL": "C"},
        )
    said = os.fsdecode(done.stderr)
    lists = _SEARCH_LIST.findall(said)  # hipcc prints one for the host and one for each GPU
    if done.returncode or not lists:
        raise ValueError("the compiler does not tell its search path")
    quoted, others = (
        list(dict.fromkeys(line[1:] for parts in lists for line in parts[part].splitlines()))
        for part in (0, 1)
    )
    inner = " ".join(re.findall(r"(?m)^ .*(?:cc1|cc1plus) .*", said)).split()
    traits += re.findall(r"(?m)^Target: .*|^(?:gcc|.*clang) version .*", said)
    traits += [word for word in inner if re.fullmatch(r"-[mfOg][^/]*", word)]  # as a wrapper script adds them
    traits += sorted(os.fsdecode(done.stdout).splitlines())
    missing = re.findall(r'(?m)^ignoring nonexistent directory "(.*)"$', said)
    others = _with_missing(others, commands.values_of(command, ("-I",)), missing)
    missing = [folder for folder in missing if folder not in others]
    return SearchPath([*quoted, *others], len(quoted), missing, traits)


def _with_missing(folders: list[str], named: list[str], missing: list[str]) -> list[str]:
    """Puts the -I folders that are not there back in their places, so that a machine that has them agrees."""
    folders, place = list(folders), 0
    for folder in dict.fromkeys(named):
        if folder in missing:
            folders.insert(place, folder)
        place += folders[place : place + 1] == [folder]
    return folders

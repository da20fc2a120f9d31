"""Splits a compile into the steps that need this machine's headers and those that a worker can do."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from extsmith.compile import commands
from extsmith.compile.flags import makes_object, sources_of, take_option
from extsmith.compile.nvcc_plan import plan_of

_ONLY_PREPROCESSING = ("-D", "-U", "-include", "-imacros", "-x")
_FOR_AMD_GPUS = re.compile("--(offload|cuda-gpu)-arch|--amdgpu")
_MODULE_ID = "--module_id_file_name"
_OUTPUTS_OF = {
    "cudafe++": ("--gen_c_file_name",),
    "cicc": ("-o", "--gen_c_file_name", "--stub_file_name", "--gen_device_file_name"),
    "ptxas": ("-o",),
}


class Step(NamedTuple):
    command: list[str]
    is_remote: bool = False
    also_reads: str | None = None  # a file that sccache would not know to send


class Route(NamedTuple):
    preprocessing: list[list[str]]
    steps: list[Step]
    variables: dict[str, str]  # for what runs here
    outputs: dict[
        str, str
    ]  # made in the scratch folder, so that a compile here can race with this; and their places
    lists_headers: bool = False  # nvcc does that itself, between its steps


def _is_clang(compiler: str) -> bool:
    return "clang" in os.path.basename(os.path.realpath(compiler))


def _for_this_processor(compiler: str, flags: list[str]) -> list[str]:
    """-march=native would mean the worker's processor."""
    native = [flag for flag in flags if re.fullmatch(r"-m\w+=native", flag)]
    if not native:
        return flags
    of_target = [flag for flag in flags if flag.startswith("-m")]
    said = subprocess.run([compiler, "-###", *of_target, "-E", "-x", "c", os.devnull], capture_output=True)
    inner = re.search(r"(?m)^ .*/cc1\"? .*", os.fsdecode(said.stderr))
    if not inner:
        raise ValueError("the compiler does not say what native means")
    words = shlex.split(inner[0])
    spelt = [word for word in words if word.startswith("-m")]
    spelt += [f"--param={value}" for value in take_option(words, ("--param",))[1]]
    return [*spelt, *(flag for flag in flags if flag not in of_target)]


def _compiling(compiler: str, arguments: list[str], text: str, output: str, language: str) -> Step:
    rest = take_option(commands.without_folders(commands.without_files(arguments)), _ONLY_PREPROCESSING)[0]
    rest = [word for word in rest if word != text and not word.startswith(("-D", "-U", "-Wp,"))]
    # Not every sccache knows a preprocessed file by its name.
    as_it_is = ["-undef", "-Wno-pedantic"] if _is_clang(compiler) else ["-fpreprocessed"]
    words = [*_for_this_processor(compiler, rest), *as_it_is, "-x", language, text, "-o", output]
    return Step([compiler, *words], is_remote=True)


def _preprocessing(compiler: str, arguments: list[str], text: str) -> list[str]:
    rest = [word for word in take_option(arguments, commands.OUTPUT_OPTIONS)[0] if word != "-c"]
    if depfile := commands.depfile_of(arguments):  # these take their defaults from -o
        target = commands.last_value(arguments, commands.OUTPUT_OPTIONS) or ""
        rest += [] if "-MF" in rest else ["-MF", depfile.path]
        rest += [] if "-MT" in rest or "-MQ" in rest else ["-MQ", target]
    return [compiler, *rest, "-E", "-o", text]


def _host_route(compiler: str, arguments: list[str], scratch: str, variables: dict[str, str]) -> Route:
    output, sources = os.path.join(scratch, "out.o"), sources_of(arguments)
    outputs = {output: commands.last_value(arguments, commands.OUTPUT_OPTIONS) or ""}
    if not sources:
        [text] = [word for word in arguments if word.endswith(".ii")]
        return Route([], [_compiling(compiler, arguments, text, output, "c++")], variables, outputs)
    is_c = sources[0].endswith(".c") and "++" not in os.path.basename(compiler)
    language = commands.last_value(arguments, ("-x",)) or ("c" if is_c else "c++")
    if language not in ("c", "c++") or len(sources) > 1 or sources[0].endswith((".cu", ".hip")):
        raise ValueError("only C and C++ can be preprocessed apart")
    text = os.path.join(scratch, "text.ii")
    step = _compiling(compiler, arguments, text, output, language)
    return Route([_preprocessing(compiler, arguments, text)], [step], variables, outputs)


def _nvcc_route(nvcc: str, arguments: list[str], scratch: str, variables: dict[str, str]) -> Route:
    output = os.path.join(scratch, "out.o")
    words = [*commands.without_files(arguments), *sources_of(arguments), "-o", output]
    words = [word for word in take_option(words, ("-t", "--threads"))[0] if not re.fullmatch(r"-t\d+", word)]
    plan = plan_of([nvcc, *words, "--keep", "--keep-dir", scratch], variables)
    outputs = {output: commands.last_value(arguments, commands.OUTPUT_OPTIONS) or ""}
    route = Route([], [], plan.variables, outputs, lists_headers=True)
    for program, *rest in plan.steps:
        tool = os.path.basename(program)
        if "-E" in rest and sources_of(rest) == sources_of(arguments):
            route.preprocessing.append([program, *rest])
        elif "-c" in rest and commands.last_value(rest, ("-o",)) == output:
            text = os.path.join(scratch, "host.ii")
            route.steps.append(Step(_preprocessing(program, rest, text)))
            route.steps.append(_compiling(program, rest, text, output, "c++"))
        else:
            reads_id = tool == "cudafe++" and "--gen_module_id_file" not in rest
            module_id = commands.last_value(rest, (_MODULE_ID,)) if reads_id else None
            route.steps.append(Step([program, *rest], _suits_a_worker(tool, rest), module_id))
    return route


def _suits_a_worker(tool: str, arguments: list[str]) -> bool:
    """sccache finds these tools' files by their place in the command, and knows only some of their outputs."""
    if tool == "cudafe++":
        return _MODULE_ID in arguments and arguments[-1].endswith(".ii")
    usual = arguments[-2:-1] == ["-o"] and arguments[-1].endswith((".ptx", ".cubin"))
    return tool in ("cicc", "ptxas") and usual and not any("lto" in word[:6] for word in arguments)


def _tool_route(program: str, arguments: list[str], scratch: str, variables: dict[str, str]) -> Route:
    tool = os.path.basename(program)
    if not _suits_a_worker(tool, arguments):
        raise ValueError("sccache does not know this use of the tool")
    words, outputs, module_id = list(arguments), {}, None
    for place, option in enumerate(arguments[:-1], 1):
        if option in (*_OUTPUTS_OF[tool], _MODULE_ID):
            words[place] = os.path.join(scratch, os.path.basename(arguments[place]))
            if option == _MODULE_ID and "--gen_module_id_file" not in arguments:
                module_id = shutil.copyfile(arguments[place], words[place])
            else:
                outputs[words[place]] = arguments[place]
    # sccache takes cudafe++'s module id to be an output, always.
    step = Step([program, *words], is_remote=True, also_reads=module_id if tool == "cudafe++" else None)
    return Route([], [step], variables, outputs)


def route_for(command: list[str], scratch: str, variables: Mapping[str, str]) -> Route | None:
    """None for a command that has to run here."""
    with suppress(OSError, ValueError):
        program, arguments = command[0], command[1:]
        if os.path.basename(program) in _OUTPUTS_OF:
            return _tool_route(program, arguments, scratch, dict(variables))
        is_nvcc = os.path.basename(program) == "nvcc"
        arguments = commands.expanded(arguments) if is_nvcc else commands.for_compiling(arguments)
        has_output = commands.last_value(arguments, commands.OUTPUT_OPTIONS)
        is_tied = commands.is_tied_to_machine(arguments) or any(map(_FOR_AMD_GPUS.match, arguments))
        if has_output and makes_object(arguments) and not is_tied:
            split = _nvcc_route if is_nvcc else _host_route
            return split(program, arguments, scratch, dict(variables))
    return None

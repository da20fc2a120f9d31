"""Reads the steps that nvcc would take, and sorts them into those that can run side by side."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from typing import NamedTuple

from extsmith.compile.fast.settings import ShortcutError
from extsmith.compile.flags import take_option

Step = list[str]
_ASSIGNMENT = re.compile(r"(\w+)=(.*)")


class Steps(NamedTuple):
    # One for the host's side and one for each architecture: a preprocessor's run, then what reads its output.
    lanes: list[list[Step]]
    last: list[Step]
    module_id_file: str | None  # which every lane reads, and none now writes
    variables: dict[str, str]
    warnings: bytes


def output_of(step: Step) -> str | None:
    return next(iter(take_option(step, ("-o",))[1]), None)


def _step(line: str, variables: dict[str, str]) -> Step:
    """nvcc hands these lines to a shell."""
    line = line.replace('"$CICC_PATH/cicc"', shlex.quote(f"{variables.get('CICC_PATH')}/cicc"))
    if "$" in line or "`" in line:
        raise ShortcutError("a shell would expand one of nvcc's arguments")
    program, *arguments = shlex.split(line)
    found = shutil.which(program, path=variables.get("PATH")) or program
    return [found, *(word for word in arguments if word != "--gen_module_id_file")]


def steps_of(command: list[str], scratch: str) -> Steps:
    variables = {**os.environ, "TMPDIR": scratch}
    plan = subprocess.run([*command, "--dryrun"], env=variables, stderr=subprocess.PIPE)
    if plan.returncode:
        raise ShortcutError("nvcc refuses its arguments")
    lanes: list[list[Step]] = []
    last: list[Step] = []
    warnings, module_id_files = b"", []
    for raw in plan.stderr.splitlines(keepends=True):
        line = os.fsdecode(raw[3:]).strip()
        if not raw.startswith(b"#$ "):
            warnings += raw
        elif assignment := _ASSIGNMENT.fullmatch(line):
            variables[assignment[1]] = assignment[2]
        elif not line.startswith("rm "):  # the scratch folder goes as a whole
            step = _step(line, variables)
            module_id_files += take_option(step, ("--module_id_file_name",))[1]
            if "-E" in step:
                lanes.append([step])
            else:
                feeding = (lane for lane in lanes if any(output_of(each) in step for each in lane))
                next(feeding, last).append(step)
    if not lanes or not last:
        raise ShortcutError("nvcc's steps were not understood")
    return Steps(lanes, last, next(iter(module_id_files), None), variables, warnings)

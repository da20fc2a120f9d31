"""Records what a rejected compile really read, so that mends are based on the compiler's view and not on a guess.

It runs inside the compiler wrapper, where the command, its folder and its variables are the build's own.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from extsmith.compile.diagnostics import Completed, missing_header, without_colour
from extsmith.compile.events import OBSERVE_FILE
from extsmith.compile.line_markers import sections_in
from extsmith.compile.nvcc_plan import device_architecture, plan_of
from extsmith.cxx.arguments import DEPFILE_OPTIONS, has_option, without_options

_REPORTS = "compiles"
_DISTURBS_PREPROCESSING = (
    *("-o", "-c", "-S", "-M", "-MM", "-E", "-P", *DEPFILE_OPTIONS),
    *("-Werror", "-Wfatal-errors", "-Wunused-macros"),
)
_BUNDLE_MARK = re.compile(r"// __CLANG_OFFLOAD_BUNDLE__.*")  # between the passes of hipcc
_MAX_ERROR_BYTES = 4 << 20


@dataclass(frozen=True, kw_only=True)
class RejectionOptions:
    top: str  # of the source tree, with links resolved
    libraries: list[str]  # how the resolved paths of torch's and CUDA's own headers begin
    # Compile an empty file in place of a rejected one, so that one run of any build system reaches every
    # file. The product of such a run is not used.
    keep_going: bool
    with_accepted: bool = False  # report the compiles that succeed too

    def write(self, state: Path) -> None:
        (state / _REPORTS).mkdir()
        (state / OBSERVE_FILE).write_text(json.dumps(asdict(self)))


@dataclass(kw_only=True)
class RejectionReport:
    """Files of the tree are named by their path below its top."""

    folder: str
    source: str
    rejected: bool
    errors: str
    # For each file of the tree that was read, the lines kept with each value of __CUDA_ARCH__ ("0" for none).
    lines: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # headers, as they are included
    foreign: list[str] = field(default_factory=list)  # `names_in` the text of all other headers


def reports_in(state: Path) -> list[RejectionReport]:
    return [
        RejectionReport(**json.loads(file.read_text())) for file in sorted(state.glob(f"{_REPORTS}/*.json"))
    ]


def names_in(text: str) -> set[str]:
    """The identifiers, `namespace x` for each namespace opened, and `type()` if a type() returns a dtype."""
    opened = re.findall(r"\bnamespace\s+([\w:]+)\s*{", text)
    return {
        *re.findall(r"[A-Za-z_]\w*", text, re.ASCII),
        *(f"namespace {name}" for path in opened for name in path.split("::")),
        *(["type()"] if re.search(r"\b(ScalarType|Dtype)[\s&]+type\s*\(", text) else []),
    }


def name_below(top: str, path: str) -> str | None:
    real = Path(os.path.realpath(path))
    return real.relative_to(top).as_posix() if real.is_relative_to(top) else None


def _preprocessed(command: list[str], variables: dict[str, str], missing: list[str]) -> str:
    """Macros stay unexpanded, so every line keeps its number. An empty file stands in for a missing header."""
    words = without_options(command, *_DISTURBS_PREPROCESSING)
    options = ["-E", "-dD", "-dI", "-w", "-fdirectives-only"]
    with tempfile.TemporaryDirectory() as scratch:
        # Deep enough for the `../` of any include to stay inside.
        folder = os.path.join(scratch, *"12345678")
        os.makedirs(folder)
        while True:
            done = subprocess.run(
                [*words, *options, "-idirafter", folder],
                env=variables | {"LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
            header = missing_header(done) or ""
            if not header and not done.stdout and "-fdirectives-only" in options:
                options.pop()  # which hipcc, and clang before 15, cannot do
                continue
            file = Path(os.path.normpath(os.path.join(folder, header)))
            if file.exists() or not file.is_relative_to(scratch):
                return _BUNDLE_MARK.sub("", done.stdout.decode("latin-1"))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
            missing.append(header)


def _add_what_was_read(
    report: RejectionReport, options: RejectionOptions, role: str, command: list[str], source: str
) -> None:
    steps, variables = [command], dict(os.environ)
    if role == "nvcc":  # it has the host compiler read the file once for the host and once for each GPU
        plan = plan_of(command, variables)
        steps, variables = plan.steps_that_read(source), plan.variables
    foreign: set[str] = set()
    real: dict[str, str] = {}
    for step in steps:
        arch = device_architecture(step) or "0"
        for path, first, section in sections_in(_preprocessed(step, variables, report.missing)):
            if path not in real:
                real[path] = path if path.startswith("<") else os.path.realpath(path)
            if real[path].startswith(tuple(options.libraries)):
                continue
            if real[path].startswith(options.top + os.sep):
                kept = report.lines.setdefault(real[path][len(options.top) + 1 :], {}).setdefault(arch, [])
                kept += (number for number, line in enumerate(section.split("\n"), first) if line.strip())
            else:
                foreign.add(section)
    report.foreign = sorted(names_in("\n".join(foreign)))


def _compile_empty_file(command: list[str], source: str, state: Path) -> int:
    empty = Path(tempfile.mkdtemp(dir=state), os.path.basename(source))
    empty.touch()
    return subprocess.run(
        [empty if word == source else word for word in command], capture_output=True
    ).returncode


def record_rejection(state: Path, role: str, command: list[str], source: str, done: Completed) -> int:
    """Reports a finished compile where that was asked for. Returns the status that the build is to see."""
    options = RejectionOptions(**json.loads((state / OBSERVE_FILE).read_text()))
    name = name_below(options.top, source)
    if (
        not name
        or has_option(command, "-E", "-fsyntax-only")
        or not (done.returncode or options.with_accepted)
    ):
        return done.returncode
    errors = without_colour(os.fsdecode(done.stderr[:_MAX_ERROR_BYTES]))
    report = RejectionReport(folder=os.getcwd(), source=name, rejected=bool(done.returncode), errors=errors)
    with suppress(ValueError):  # nvcc refuses its arguments, which no mend would cure
        _add_what_was_read(report, options, role, command, source)
    with tempfile.NamedTemporaryFile("w", dir=state / _REPORTS, delete=False) as file:
        json.dump(asdict(report), file)
    os.rename(file.name, f"{file.name}.json")  # atomic, since a failed build may kill this process
    if done.returncode and options.keep_going and not _compile_empty_file(command, source, state):
        return 0
    return done.returncode

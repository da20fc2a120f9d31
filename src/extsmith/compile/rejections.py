"""Records what a rejected compile really read, so that mends can rest on the compiler and not on a guess.

It runs inside the compiler wrapper, where the command, its folder and its variables are the build's own.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from extsmith.compile import flags
from extsmith.compile.depfile import marked_path, take_depfile
from extsmith.compile.events import OBSERVE_FILE
from extsmith.compile.nvcc_plan import plan_of

_REPORTS = "compiles"
_ONLY_A_QUESTION = {"-E", "--preprocess", "-fsyntax-only"}
_OTHER_STAGES = {"-c", "-S", "-M", "-MM", "-E", "-P", "-Werror", "-Wfatal-errors", "-Wunused-macros"}
_LINE_MARKER = re.compile(r'^# (\d+) "((?:[^"\\\n]|\\.)*)"[ \d]*\n', re.MULTILINE)
_NOT_FOUND = re.compile(r"fatal error: (?:(.+): No such file or directory|'(.+)' file not found)")
_BUNDLE_MARK = re.compile(r"// __CLANG_OFFLOAD_BUNDLE__.*")  # between the passes of hipcc
_DEVICE_PASS = re.compile(r"-D__CUDA_ARCH__=(\d+)")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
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
    foreign: list[str] = field(default_factory=list)  # `names_in` all that is not the tree's or a library's


def reports_in(state: Path) -> list[RejectionReport]:
    return [
        RejectionReport(**json.loads(file.read_text())) for file in sorted(state.glob(f"{_REPORTS}/*.json"))
    ]


def names_in(text: str) -> set[str]:
    """Its words, `namespace x` for each namespace that it opens, and `type()` if it has one for dtypes."""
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
    words = take_depfile(flags.take_option(command, ("-o",))[0], "")[0]
    words = [word for word in words if word not in _OTHER_STAGES]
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
            errors = _COLOUR.sub("", os.fsdecode(done.stderr))
            header = "".join(found.groups("")) if (found := _NOT_FOUND.search(errors)) else ""
            if not header and not done.stdout and "-fdirectives-only" in options:
                options.pop()  # which hipcc, and clang before 15, cannot do
                continue
            file = Path(os.path.normpath(os.path.join(folder, header)))
            if file.exists() or not file.is_relative_to(scratch):
                return _BUNDLE_MARK.sub("", done.stdout.decode("latin-1"))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
            missing.append(header)


def _pieces(text: str) -> Iterator[tuple[str, int, str]]:
    """Each stretch of preprocessed text, after its file and its first line."""
    parts = _LINE_MARKER.split(text)
    for line, spelt, piece in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        yield marked_path(spelt), int(line), piece


def _fill(
    report: RejectionReport, request: RejectionOptions, role: str, command: list[str], source: str
) -> None:
    steps, variables = [command], dict(os.environ)
    if role == "nvcc":  # it has the host compiler read the file once for the host and once for each GPU
        plan = plan_of(command, variables)
        steps = [step for step in plan.steps if source in step and {"-E", "-c"} & set(step)]
        variables = plan.variables
    foreign: set[str] = set()
    real: dict[str, str] = {}
    for step in steps:
        arch = next((found[1] for word in step if (found := _DEVICE_PASS.fullmatch(word))), "0")
        for path, first, piece in _pieces(_preprocessed(step, variables, report.missing)):
            if path not in real:
                real[path] = path if path.startswith("<") else os.path.realpath(path)
            if real[path].startswith(tuple(request.libraries)):
                continue
            if real[path].startswith(request.top + os.sep):
                kept = report.lines.setdefault(real[path][len(request.top) + 1 :], {}).setdefault(arch, [])
                kept += (number for number, line in enumerate(piece.split("\n"), first) if line.strip())
            else:
                foreign.add(piece)
    report.foreign = sorted(names_in("\n".join(foreign)))


def _compile_empty_file(command: list[str], source: str, state: Path) -> int:
    empty = Path(tempfile.mkdtemp(dir=state), os.path.basename(source))
    empty.touch()
    return subprocess.run(
        [empty if word == source else word for word in command], capture_output=True
    ).returncode


def observe(
    state: Path, role: str, command: list[str], source: str, done: subprocess.CompletedProcess[bytes]
) -> int:
    """Reports a finished compile where that was asked for. Returns the status that the build is to see."""
    request = RejectionOptions(**json.loads((state / OBSERVE_FILE).read_text()))
    name = name_below(request.top, source)
    if not name or _ONLY_A_QUESTION & set(command) or not (done.returncode or request.with_accepted):
        return done.returncode
    errors = _COLOUR.sub("", os.fsdecode(done.stderr[:_MAX_ERROR_BYTES]))
    report = RejectionReport(folder=os.getcwd(), source=name, rejected=bool(done.returncode), errors=errors)
    with suppress(ValueError):  # nvcc refuses its arguments, which no mend would cure
        _fill(report, request, role, command, source)
    with tempfile.NamedTemporaryFile("w", dir=state / _REPORTS, delete=False) as file:
        json.dump(asdict(report), file)
    os.rename(file.name, f"{file.name}.json")  # whole, though a failed build may end this process
    if done.returncode and request.keep_going and not _compile_empty_file(command, source, state):
        return 0
    return done.returncode

"""Runs a command with its output in a masked log and its progress on the screen."""

from __future__ import annotations

import io
import os
import selectors
import shlex
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, cast

from extsmith.compile.events import EventReader
from extsmith.model.explanation import ExplainedError
from extsmith.model.spec import Spec
from extsmith.model.toolchain import Toolchain
from extsmith.pipeline.job import Job
from extsmith.report.masking import mask_secrets
from extsmith.report.progress import Progress
from extsmith.system import host
from extsmith.system.disk_space import check_disk_space
from extsmith.system.processes import Command, started
from extsmith.system.scratch import scratch_folder

_MAX_PIPE_BYTES = 1 << 20  # one read empties the pipe


class CompileCounter:
    """Shows the progress that a build's compiler wrappers report."""

    def __init__(self, state: Path, progress: Progress) -> None:
        self._events = EventReader(state)
        self._progress = progress
        self.planned = self.compiled = self.reused = 0

    def update(self, *, counting: bool = True) -> None:
        for event in self._events.new_events():
            self._handle(event)
        if counting and ((outlook := self._outlook()) or self.planned or self.compiled):
            self._progress.count(self.compiled, self.planned, outlook)

    def _handle(self, event: dict[str, Any]) -> None:
        self.planned += event.get("planned", 0)
        self.compiled += "compiled" in event
        self.reused += event.get("reused", False)
        if "note" in event:
            self._progress.note(event["note"])

    def _outlook(self) -> str:
        return ""


def append_masked(log: Path, output: bytes, progress: Progress) -> None:
    """Secrets never reach the disk, so a killed command leaves none in its log. Pass whole lines."""
    text = output.decode(errors="surrogateescape")
    masked = mask_secrets(text)
    if masked != text and masked.count("\n") == text.count("\n"):
        pairs = zip(masked.split("\n"), text.split("\n"), strict=True)
        progress.unmasked_lines.update((shown, real) for shown, real in pairs if shown != real)
    with log.open("ab") as file:
        file.write(masked.encode(errors="surrogateescape"))


def read_unmasked(log: Path, progress: Progress) -> bytes:
    """The log as the tools printed it, for diagnosis."""
    lines = log.read_bytes().decode(errors="surrogateescape").split("\n")
    return "\n".join(progress.unmasked_lines.get(line, line) for line in lines).encode(
        errors="surrogateescape"
    )


def _output_of(process: subprocess.Popen[bytes]) -> Iterator[bytes]:
    """Yields the new whole lines, or nothing, at least ten times a second until the process ends.

    It does not wait for the pipe to close, because a daemon that the process started may keep it open.
    """
    pending, ended = bytearray(), False
    with host.pipe_selector() as pipes:
        pipes.register(cast(IO[bytes], process.stdout), selectors.EVENT_READ)
        while not ended:
            ended, new = process.poll() is not None, b""
            for pipe, _ in pipes.select(0 if ended else 0.1 if pipes.get_map() else 0.005):
                if not (new := os.read(pipe.fd, _MAX_PIPE_BYTES)):
                    pipes.unregister(pipe.fd)
            pending += new
            count = len(pending) if ended else pending.rfind(b"\n", len(pending) - len(new)) + 1
            yield bytes(pending[:count])
            del pending[:count]


@dataclass(frozen=True)
class RunningCommand:
    command: Command
    process: subprocess.Popen[bytes]
    scratch: Path

    def finish(self, log: Path, progress: Progress, *polled: Callable[[], None]) -> bool:
        """Lets it go on if it waits, logs its output, and calls `polled` often. Returns whether it succeeded."""

        def record(output: bytes) -> None:
            if output:
                with suppress(OSError):  # a full disk is reported below, if the command fails
                    append_masked(log, output, progress)
                progress.echo(output.decode(errors="replace"))

        process = self.process
        progress.logs.add(log)
        record(f"$ {shlex.join(map(str, self.command))}\n".encode(errors="backslashreplace"))
        if process.stdin:
            with suppress(OSError), process.stdin:  # it may have failed already
                process.stdin.write(b"\n")
        for lines in _output_of(process):
            record(lines.replace(os.linesep.encode(), b"\n"))
            for call in polled:
                call()
        if process.returncode < 0:
            record(b"error: the command was ended by signal %d\n" % -process.returncode)
        if process.returncode:
            check_disk_space(log.parent, self.scratch.parent)
        return process.returncode == 0


@contextmanager
def running(
    command: Command,
    variables: Mapping[str, str] | None,
    cwd: Path | None,
    *,
    locks: tuple[int, ...] = (),
    waits: bool = False,
) -> Iterator[RunningCommand]:
    """It inherits the file descriptors in `locks`. One that `waits` gets a byte on standard input from `finish`."""
    with scratch_folder() as scratch:
        variables = {**(os.environ if variables is None else variables), "TMPDIR": str(scratch)}
        stdin = subprocess.PIPE if waits else subprocess.DEVNULL
        options = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with started(command, env=variables, cwd=cwd, **host.inheriting(locks), **options) as process:
            yield RunningCommand(command, process, scratch)


def run_logged(
    command: Command,
    log: Path,
    progress: Progress,
    *,
    variables: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    counter: CompileCounter | None = None,
    locks: tuple[int, ...] = (),
) -> bool:
    """Returns whether the command succeeded."""
    with running(command, variables, cwd, locks=locks) as child:
        return child.finish(log, progress, *([counter.update] if counter else []))


def diagnose_log(
    job: Job, log: Path, toolchain: Toolchain | None = None, spec: Spec | None = None
) -> ExplainedError:
    """Diagnoses the failure in a log, given the machine and the tools that ran."""
    from extsmith.diagnose.logs import diagnose  # only a failure pays for importing these
    from extsmith.logs.reader import read_stream

    here = job.machine
    if toolchain:
        toolkits = (toolchain.toolkit,) if toolchain.toolkit else ()
        here = replace(here, compilers=(toolchain.compiler,), toolkits=toolkits, tools=toolchain.tools)
    reading = read_stream(io.BufferedReader(io.BytesIO(read_unmasked(log, job.progress))))
    return ExplainedError(diagnose(reading, here, built_here=True, spec=str(spec) if spec else None), log=log)

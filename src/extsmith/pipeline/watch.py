"""Runs a step with its output in a log and its progress on the screen."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from extsmith.compile.events import EventReader
from extsmith.model.explanation import ExplainedError
from extsmith.model.spec import Spec
from extsmith.model.toolchain import Toolchain
from extsmith.pipeline.job import Job
from extsmith.report.progress import Progress
from extsmith.system.processes import Command, started
from extsmith.system.room import check_room
from extsmith.system.scratch import scratch_folder


class Tally:
    """Follows what the shims of one build report."""

    def __init__(self, state: Path, progress: Progress) -> None:
        self._events = EventReader(state)
        self._progress = progress
        self.planned = self.compiled = 0

    def update(self, *, counting: bool = True) -> None:
        for event in self._events.new_events():
            self.planned += event.get("planned", 0)
            self.compiled += "compiled" in event
            if "note" in event:
                self._progress.note(event["note"])
        if counting and (self.planned or self.compiled):
            self._progress.count(self.compiled, self.planned)


def run_logged(
    command: Command,
    log: Path,
    progress: Progress,
    *,
    variables: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    tally: Tally | None = None,
    locks: tuple[int, ...] = (),
) -> bool:
    """Whether it succeeded. It inherits the `locks`."""
    progress.logs.add(log)
    unfinished = ""
    with (
        log.open("a", errors="backslashreplace") as output,
        log.open(errors="replace") as shown,
        scratch_folder() as scratch,
    ):
        variables = {**(os.environ if variables is None else variables), "TMPDIR": str(scratch)}
        shown.seek(0, 2)
        print("$", shlex.join(map(str, command)), file=output, flush=True)
        options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.STDOUT}
        with started(command, env=variables, cwd=cwd, pass_fds=locks, **options) as process:
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
                if progress.verbose:
                    lines, newline, unfinished = (unfinished + shown.read()).rpartition("\n")
                    progress.echo(lines + newline)
                if tally:
                    tally.update()
        progress.echo(unfinished)
        if process.returncode < 0:
            print(f"error: the command was ended by signal {-process.returncode}", file=output)
        if process.returncode:
            check_room(log.parent, scratch.parent)
    return process.returncode == 0


def explained(
    job: Job, log: Path, toolchain: Toolchain | None = None, spec: Spec | None = None
) -> ExplainedError:
    """The failure in a log, judged with what is known of the machine and the tools that ran."""
    from extsmith.diagnose.logs import diagnose  # only a failure pays for importing these
    from extsmith.logs.reader import read_file

    here = job.machine
    if toolchain:
        toolkits = (toolchain.toolkit,) if toolchain.toolkit else ()
        here = replace(here, compilers=(toolchain.compiler,), toolkits=toolkits, tools=toolchain.tools)
    return ExplainedError(
        diagnose(read_file(log), here, built_here=True, spec=str(spec) if spec else None), log=log
    )

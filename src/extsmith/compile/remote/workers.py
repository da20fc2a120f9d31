"""Runs a compile on the workers, and here if they fail or take too long."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from extsmith.compile import commands
from extsmith.compile.depfile import headers_in
from extsmith.compile.flags import sources_of
from extsmith.compile.remote.link import PACKING_ALLOWANCE, WORKERS, Link, current_link
from extsmith.compile.remote.steps import Route, Step, route_for
from extsmith.compile.slots import SLOT_VARIABLE, Slots
from extsmith.system.processes import shell_status

_POLL_SECONDS = 0.02
_QUICK_TOOLS = ("fatbinary",)
_Done = subprocess.CompletedProcess[bytes]
_has_left_slot = threading.Event()


def run_compile(command: list[str], variables: Mapping[str, str] | None = None) -> _Done:
    """As `subprocess.run` with standard error captured. A failure is always that of a compile here.

    The command is a compiler's, or one of nvcc's steps. Several threads may call this at once.
    """
    link = None if os.path.basename(command[0]) in _QUICK_TOOLS else current_link()
    if link and link.is_up(WORKERS) and (away := Slots(link.slots_folder("away")).try_to_take()):
        # A fault on the way there must not cost the user a build.
        with suppress(Exception), away[0], tempfile.TemporaryDirectory(prefix="extsmith-") as scratch:
            route = route_for(command, scratch, os.environ if variables is None else variables)
            if route and (done := _Errand(link, command, route, scratch).run(variables)):
                return done
    with Slots(link.slots_folder("here")).taken() if link and _has_left_slot.is_set() else nullcontext():
        return subprocess.run(command, env=variables, stderr=subprocess.PIPE)


def _leave_slot() -> None:
    """The shim's, so that another file can be preprocessed while this one is away."""
    with suppress(KeyError, OSError, ValueError):
        fcntl.flock(int(os.environ[SLOT_VARIABLE]), fcntl.LOCK_UN)
        _has_left_slot.set()


def _end_tree(pid: int) -> None:
    """As store.processes.end_tree, whose psutil a shim cannot import."""
    with suppress(OSError):
        os.kill(pid, signal.SIGSTOP)  # or it could start another child meanwhile
    for status in (Path("/proc", name, "stat") for name in os.listdir("/proc") if name.isdigit()):
        with suppress(OSError, IndexError):
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) == pid:
                _end_tree(int(status.parent.name))
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)


@contextmanager
def _started(
    command: list[str], variables: Mapping[str, str] | None, said: BinaryIO
) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, env=variables, stderr=said) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                _end_tree(process.pid)


class _Errand:
    def __init__(self, link: Link, command: list[str], route: Route, scratch: str) -> None:
        self._link, self._command, self._route = link, command, route
        self._here = Slots(link.slots_folder("here"))
        self._rival: subprocess.Popen[bytes] | None = None  # the same compile here, once the workers are late
        self._for_rival = ExitStack()
        self._variables: Mapping[str, str] | None = None
        self._step_said, self._rival_said = Path(scratch, "step.err"), Path(scratch, "rival.err")
        self._said, self._failed = b"", False

    def run(self, variables: Mapping[str, str] | None) -> _Done | None:
        """None if it turns out that there is nothing to send."""
        if not self._preprocess():
            return None
        self._variables = variables
        _leave_slot()
        with self._for_rival:
            if not all(map(self._do, self._route.steps)):
                return self._finish_here()
        if self._route.preprocessing and (self._route.lists_headers or self._rival):
            self._list_headers()
        for made, wanted in self._route.outputs.items():
            shutil.copyfile(made, wanted)
        return subprocess.CompletedProcess(self._command, 0, None, self._said)

    def _list_headers(self) -> None:
        if depfile := commands.depfile_of(self._command):
            texts = (Path(command[command.index("-o") + 1]) for command in self._route.preprocessing)
            depfile.write(
                sources_of(self._command)[0], (headers_in(text.read_text("latin-1")) for text in texts)
            )

    def _preprocess(self) -> bool:
        for command in self._route.preprocessing:
            done = subprocess.run(command, env=self._route.variables, stderr=subprocess.PIPE)
            self._said += done.stderr
            if done.returncode:
                return False
        words = [word for command in (self._command, *self._route.preprocessing) for word in command]
        return not any(_needs_other_files(word) for word in words if word.endswith(".ii"))

    def _do(self, step: Step) -> bool:
        link, command, variables = self._link, step.command, self._route.variables
        tool = os.path.basename(command[0])
        if step.is_remote:
            if not link.is_up(WORKERS):
                return False
            command = [link.sccache, *command]
            variables = link.client_variables(WORKERS) | {"SCCACHE_NO_CACHE": "1"}
            variables |= {"SCCACHE_EXTRAFILES": step.also_reads} if step.also_reads else {}
        with self._step_said.open("wb") as said, _started(command, variables, said) as process:
            if step.is_remote and not self._is_in_time(process, tool):
                return False
            self._failed = bool(process.wait())
        self._said = (b"" if self._failed else self._said) + self._step_said.read_bytes()
        if step.is_remote and not self._failed:
            link.mark("answers")
            link.mark(f"answers-of-{tool}")
        return not self._failed

    def _is_in_time(self, process: subprocess.Popen[bytes], tool: str) -> bool:
        """A file may take any time to compile, so the workers are slow only if this machine overtakes them."""
        link, begun, answers = self._link, time.monotonic(), self._link.counted("answers")
        is_first, first_asked = not link.counted(f"answers-of-{tool}"), link.first_time(f"asking-{tool}")
        while process.poll() is None:
            time.sleep(_POLL_SECONDS)
            waited = time.monotonic() - begun
            if link.trouble(WORKERS):
                return False
            if self._rival and self._rival.poll() is not None:
                is_packing = is_first and time.time() - first_asked < link.worker_seconds * PACKING_ALLOWANCE
                if not is_packing and link.counted("answers") == answers and waited > link.worker_seconds:
                    link.give_up(WORKERS, f"they gave no answer in {waited:.0f} s")
                link.mark("overtaken" if is_packing else "late")
                return False
            if not self._rival and waited > link.worker_seconds and (slot := self._here.try_to_take()):
                self._start_rival(slot[0])
        return True

    def _start_rival(self, slot: BinaryIO) -> subprocess.Popen[bytes]:
        self._for_rival.enter_context(slot)
        with self._rival_said.open("wb") as said:
            self._rival = self._for_rival.enter_context(_started(self._command, self._variables, said))
        return self._rival

    def _finish_here(self) -> _Done:
        status = (self._rival or self._start_rival(self._here.take()[0])).wait()
        if status == 0 and self._failed:
            lines = self._said.decode(errors="replace").strip().splitlines()
            why = next((line for line in lines if re.search("error|caused by", line)), "".join(lines[-1:]))
            self._link.give_up(WORKERS, f"a file that compiles here failed there: {why}")
        return subprocess.CompletedProcess(self._command, status, None, self._rival_said.read_bytes())


def _needs_other_files(text: str) -> bool:
    content = Path(text).read_bytes() if os.path.isfile(text) else b""
    return b".incbin" in content or b"#pragma GCC pch_preprocess" in content


def main() -> None:
    """Arguments: the compiler and its own. It is started by the shim."""
    try:
        done = run_compile(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
    sys.stderr.buffer.write(done.stderr)
    sys.exit(shell_status(done.returncode))

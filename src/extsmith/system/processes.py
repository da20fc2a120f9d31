"""Child processes. None outlives the call that started it."""

from __future__ import annotations

import math
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Command = Sequence[str | Path]
PROBE_SECONDS = 10
_TELLING = re.compile(r"error|fatal|cannot |undefined ", re.IGNORECASE)
_MAX_OUTPUT_BYTES = 128 << 20


class _EndlessError(Exception):
    pass


@dataclass(frozen=True)
class Answer:
    status: int | None  # None if it could not start or did not end in time
    output: str
    errors: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def complaint(self) -> str:
        """The line that best says what went wrong."""
        lines = [line.strip() for line in (self.errors or self.output).splitlines() if line.strip()]
        telling = [line for line in lines if _TELLING.search(line)]
        return next(iter(telling or lines[-1:]), f"it exits with status {self.status}")[:300]


def shell_status(returncode: int) -> int:
    """As a shell gives it: 128 plus the number of the signal that ended the process."""
    return returncode if returncode >= 0 else 128 - returncode


@contextmanager
def started(
    command: Command, *, env: Mapping[str, str] | None = None, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Unless it succeeds, all that it has started in turn ends with it."""
    from extsmith.system.orphans import family  # the shims import this module, and start nothing through it

    words = [str(word) for word in command]
    with family(env) as offspring, subprocess.Popen(words, env=offspring.variables, **options) as process:
        try:
            yield process
        finally:
            if process.poll() != 0:
                offspring.end()
                process.kill()


def _listen(process: subprocess.Popen[bytes], stdin: bytes, timeout: float | None) -> tuple[bytes, bytes]:
    """As `communicate`, but it does not wait for a daemon that has kept the streams, or fill the memory."""
    if sys.platform == "win32":
        return process.communicate(stdin, timeout)
    import selectors

    assert process.stdin and process.stdout and process.stderr
    heard = {process.stdout.fileno(): bytearray(), process.stderr.fileno(): bytearray()}
    deadline, has_ended = time.monotonic() + (timeout or math.inf), False
    with selectors.DefaultSelector() as streams:
        streams.register(process.stdin, selectors.EVENT_WRITE)
        for descriptor in heard:
            streams.register(descriptor, selectors.EVENT_READ)
        while streams.get_map() and ((ready := streams.select(0 if has_ended else 0.1)) or not has_ended):
            for key, _ in ready:
                if key.fd in heard:
                    heard[key.fd] += (data := os.read(key.fd, 1 << 16))
                    if not data:
                        streams.unregister(key.fd)
                elif not (stdin := _rest_after_writing(key.fd, stdin)):
                    streams.unregister(key.fd)
                    process.stdin.close()
            if sum(map(len, heard.values())) > _MAX_OUTPUT_BYTES:
                raise _EndlessError
            has_ended = process.poll() is not None
            if not has_ended and time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(process.args, timeout or 0)
    process.wait(timeout and max(deadline - time.monotonic(), 1))
    output, errors = map(bytes, heard.values())
    return output, errors


def _rest_after_writing(pipe: int, data: bytes) -> bytes:
    try:
        return data[os.write(pipe, data[:512]) :]  # as much as never blocks
    except BrokenPipeError:
        return b""


def ask(
    command: Command,
    *,
    variables: Mapping[str, str] | None = None,
    stdin: str = "",
    cwd: Path | None = None,
    timeout: float | None = PROBE_SECONDS,
) -> Answer:
    """Runs a program for its output. One that is absent, hangs or prints nonsense raises nothing."""
    pipe = subprocess.PIPE
    try:
        with started(command, env=variables, cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe) as process:
            output, errors = _listen(process, stdin.encode(), timeout)
    except subprocess.TimeoutExpired:
        return Answer(None, "", f"it gave no answer in {timeout:g} s")
    except _EndlessError:
        return Answer(None, "", "it prints without end")
    except OSError as error:
        return Answer(None, "", f"it cannot be run: {error.strerror}")
    return Answer(process.returncode, output.decode(errors="replace"), errors.decode(errors="replace"))

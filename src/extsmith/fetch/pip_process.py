"""Chooses the pip for a target Python, and keeps one running in a child process to answer questions."""

from __future__ import annotations

import atexit
import json
import os
import re
import subprocess
import sys
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from extsmith.model.addresses import public_address
from extsmith.model.cause import Fix
from extsmith.model.environment import Python
from extsmith.model.errors import BlockedError
from extsmith.model.version import find_version
from extsmith.system.processes import Command, started

GUEST = Path(__file__).parent.parent / "guest"
# pip's internals are not a stable interface. guest/pip_*.py work with these releases, as pyproject.toml says too.
OLDEST, TOO_NEW = (22, 3), (27,)
_REPLY = b"extsmith-reply "
PIP_FIX = Fix(f"Install a pip from {OLDEST[0]}.{OLDEST[1]} to {TOO_NEW[0] - 1}.x in that environment")


class PipError(Exception):
    """A question that pip could not answer. `kind` is one of those in guest/pip_queries.py."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def _own_pip() -> Path:
    found = find_spec("pip")
    if not found or not found.origin:
        raise BlockedError("packaging-tool-problem", f"{sys.executable} has no pip", PIP_FIX)
    return Path(found.origin).parent.parent


def pips_for(python: Python) -> Iterator[tuple[Path, bool]]:
    """Yields the target's pip, extsmith's, then ensurepip's: its import path, and whether its version is supported."""

    def is_known(file: Path) -> bool:
        return OLDEST <= (find_version(file.name) or ()) < TOO_NEW

    for folder in dict.fromkeys((*python.import_path, *python.site_dirs)):
        if (folder / "pip").is_dir() and (info := next(folder.glob("pip-*-info"), None)):
            yield folder, is_known(info)
            break
    runner = _own_pip() / "pip" / "__pip-runner__.py"
    if runner.is_file():
        oldest = re.search(r"PYTHON_REQUIRES = \((\d+), (\d+)\)", runner.read_text(encoding="utf-8"))
        if not oldest or (python.version or ()) >= (int(oldest[1]), int(oldest[2])):
            yield _own_pip(), True
    for folder in python.import_path:
        yield from ((wheel, is_known(wheel)) for wheel in folder.glob("ensurepip/_bundled/pip-*.whl"))


def known_pip(python: Python) -> Path | None:
    return next((folder for folder, is_known in pips_for(python) if is_known), None)


def _description(python: Python) -> list[str]:
    """pip's options for a Python other than the one that it runs in."""
    arguments = [f"--python-version={'.'.join(map(str, python.version))}"] if python.version else []
    abi = re.match(r"cpython-(\w+)", python.abi or "")
    return arguments + ([f"--abi=cp{abi[1]}"] if abi else [])


class PipProcess:
    """It runs in the target Python where it can, and so has that Python's wheel tags, keyring and certificates."""

    def __init__(self, python: Python, arguments: list[str], variables: Mapping[str, str]) -> None:
        folder = known_pip(python) if python.executable else None
        if not folder:
            arguments = [*arguments, *_description(python)]
        self._executable = str(python.executable) if folder else sys.executable
        command: Command = [self._executable, GUEST / "pip_queries.py", folder or _own_pip()]
        pipe, stack = subprocess.PIPE, ExitStack()
        self._process = stack.enter_context(
            started(command, env=variables, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT)
        )
        self._close = weakref.finalize(self, _close, self._process, stack)
        atexit.register(self._close)  # before the cleanup watchdog stops
        prefix = python.prefix and str(python.prefix)
        self.configured: dict[str, str] = self.ask("start", arguments=arguments, prefix=prefix)

    def ask(self, method: str, **arguments: object) -> Any:
        process = self._process
        assert process.stdin and process.stdout
        line = b"it ended unexpectedly"
        try:
            with suppress(BrokenPipeError, ValueError):  # it has ended
                process.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
                process.stdin.flush()
                for line in process.stdout:  # skips pip's own output
                    if line.startswith(_REPLY):
                        break
        except BaseException:
            process.kill()
            self._close()
            raise
        crash = {"error": ["pip", line.decode(errors="replace")]}
        reply = json.loads(line.removeprefix(_REPLY)) if line.startswith(_REPLY) else crash
        if "os_error" in reply:
            raise OSError(*reply["os_error"])
        if "error" not in reply:
            return reply["result"]
        kind, message = reply["error"][0], public_address(" ".join(reply["error"][1].split()))
        if kind == "pip":
            summary = f"pip fails in {self._executable}: {message}"
            raise BlockedError("packaging-tool-problem", summary, PIP_FIX)
        raise PipError(kind, message)


def _close(process: subprocess.Popen[bytes], stack: ExitStack) -> None:
    assert process.stdin
    with suppress(OSError), stack, suppress(subprocess.TimeoutExpired):
        process.stdin.close()
        process.wait(1)


def child_path(file: str) -> str:
    """A child process does not inherit the descriptors behind `-r /dev/stdin` and `-r <(command)`."""
    found = re.fullmatch(r"/dev/(?:stdin|fd/(\d+))|/proc/self/fd/(\d+)", file)
    return f"/proc/{os.getpid()}/fd/{found[1] or found[2] or 0}" if found else file

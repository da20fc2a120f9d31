"""Gets the library for a request: from the cache, or else from a builder process."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any, Dict, Optional

from . import entries, handover
from .entries import CachedLibrary
from .request import LoadRequest
from .toolchain_key import installs, toolchain_key

ANSWER_MARK = "\0"  # starts the builder's last line; the others are for the user


def look_up(request: LoadRequest) -> Optional[CachedLibrary]:
    situation = toolchain_key(request, handover.users_variables())
    for store in entries.stores(request):
        choice = entries.read_choice(store, situation)
        found = choice and entries.find(store, entries.library_entry(request, choice["toolchain"]))
        if found:
            return found
    return None


def obtain(request: LoadRequest, verbose: bool) -> CachedLibrary:
    cached = look_up(request)
    if cached:
        return cached
    answer = ask_builder(request, verbose)
    if "error" in answer:
        is_lost = any("/jit/hipify-" in file and not os.path.exists(file) for file in request.files)
        kind = entries.PrunedError if is_lost else RuntimeError
        raise kind("Error building extension '{}': {}".format(request.name, answer["error"]))
    # As bytes, since the two Pythons may read file names in different encodings.
    return CachedLibrary(os.fsdecode(bytes.fromhex(answer["path"])), answer["record"])


def ask_builder(request: LoadRequest, verbose: bool, load_error: Optional[str] = None) -> Dict[str, Any]:
    """With `load_error`, the builder only explains that."""
    variables = handover.users_variables()
    order = {
        "request": request._asdict(),
        "situation": toolchain_key(request, variables),
        "installs": installs(request),
        "python": sys.executable,
        "verbose": verbose,
        "load_error": load_error,
    }
    # In a process group of its own, so that whichever of us survives the other can end the compilers.
    builder = subprocess.Popen(
        handover.builder_command(),
        env=variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        answer = _converse(builder, order)
    finally:
        _dismiss(builder)
    if answer is None:
        ending = "signal {}" if builder.returncode < 0 else "status {}"
        return {"error": "extsmith's builder ended with " + ending.format(abs(builder.returncode))}
    return answer


def _converse(builder: Any, order: Dict[str, Any]) -> Optional[Dict[str, Any]]:
    with suppress(BrokenPipeError):
        builder.stdin.write(json.dumps(order).encode() + b"\n")
        builder.stdin.flush()
    for data in builder.stdout:
        line = data.decode("utf-8", "replace")
        if line.startswith(ANSWER_MARK):
            answer: Dict[str, Any] = json.loads(line[1:])
            return answer
        say(line.rstrip("\n"))
    return None


def _dismiss(builder: Any) -> None:
    """The end of its input tells the builder to stop and clean up."""
    try:
        with suppress(BrokenPipeError):
            builder.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            builder.wait(5)
    finally:
        if builder.returncode != 0:
            with suppress(OSError):
                os.killpg(builder.pid, signal.SIGKILL)
        builder.wait()
        builder.stdout.close()


def say(text: str) -> None:
    """Through sys.stderr, which a notebook shows, and in one write, since many ranks may share it."""
    if sys.stderr:
        sys.stderr.write("extsmith: {}\n".format(text))
        sys.stderr.flush()

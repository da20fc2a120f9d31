"""Detects whether the user can answer a prompt. A notebook gives `!command` a terminal that nobody can type into."""

from __future__ import annotations

import os
import sys

_JUPYTER_VARIABLES = ("JPY_PARENT_PID", "JPY_SESSION_NAME")
# What ipykernel sets for its children, whoever started it: Colab and VS Code do not use Jupyter's launcher.
_IPYKERNEL_VARIABLES = {"TERM": "xterm-color", "PAGER": "cat", "GIT_PAGER": "cat"}


def in_notebook() -> bool:
    return (
        any(os.environ.get(name) for name in _JUPYTER_VARIABLES)
        or _IPYKERNEL_VARIABLES.items() <= os.environ.items()
    )


def is_interactive() -> bool:
    if in_notebook():
        return False
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    if sys.platform == "win32":
        return True
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()  # a background job that reads is stopped
    except OSError:
        return True


def disable_prompts_in_notebook() -> None:
    """For this process and all that it starts: git, ssh, pip, and the command of `run`."""
    if not in_notebook():
        return
    for name, value in {"GIT_TERMINAL_PROMPT": "0", "PIP_NO_INPUT": "1"}.items():
        os.environ.setdefault(name, value)
    if "SSH_ASKPASS" not in os.environ:  # ssh would ask on /dev/tty
        os.environ.update(SSH_ASKPASS="false", SSH_ASKPASS_REQUIRE="force")
    if os.isatty(0):
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)

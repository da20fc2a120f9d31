"""Picks the command, and turns errors into text and an exit status."""

from __future__ import annotations

import argparse
import atexit
import gc
import os
import signal
import sys
from importlib import import_module

from extsmith import __version__

# Each is a module here with `add_arguments(parser)` and `run(arguments) -> int`, imported only when used.
COMMANDS = {
    "install": "Build, verify and install extensions",
    "build": "Build and verify extensions, and leave their wheels in a folder",
    "fetch": "Download what a later offline build will need, and compile nothing",
    "explain": "Name the root cause of a failed build or import from its log",
    "check": "Say what will stop a source from building here, without compiling",
    "port": "Print the patch that fits a source tree to this torch",
    "inspect": "Say whether a built extension will load and run here",
    "doctor": "Say whether this machine can build for this torch",
    "run": "Run a command with a working toolchain",
    "env": "Print the variables that select a working toolchain",
    "cache": "Show, prune or clear what extsmith has stored",
}


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="extsmith", description="Makes PyTorch C++, CUDA and ROCm extensions build.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"extsmith {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary + ".", allow_abbrev=False)
        if name == chosen:
            import_module(f"extsmith.cli.{name}").add_arguments(command)
    return parser


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    chosen = words[0] if words else None
    if chosen in COMMANDS and chosen not in ("explain", "check") and sys.platform != "linux":
        print(
            f"error[platform-unsupported]: `extsmith {chosen}` needs Linux; `explain` and `check` work here",
            file=sys.stderr,
        )
        return 2
    if chosen == "explain" and argv is None:
        gc.disable()  # the run is short and its memory bounded, so collecting only costs time
        atexit.register(gc.freeze)
    if chosen in ("install", "build", "check"):
        from extsmith.obtain.switches import as_config_settings

        words = as_config_settings(words)
    arguments = _parser(chosen).parse_args(words)
    for ending in ("SIGTERM", "SIGHUP"):  # as exceptions, so that compilers are stopped and folders removed
        if hasattr(signal, ending) and signal.getsignal(getattr(signal, ending)) == signal.SIG_DFL:
            signal.signal(getattr(signal, ending), lambda number, _: sys.exit(128 + number))

    from extsmith.machine.leftovers import forget_earlier_kit
    from extsmith.model.errors import ExtsmithError
    from extsmith.report.audience import forbid_prompts_in_notebook
    from extsmith.report.console import show_problem

    forget_earlier_kit(os.environ)
    forbid_prompts_in_notebook()
    try:
        status: int = import_module(f"extsmith.cli.{arguments.command}").run(arguments)
        return status
    except KeyboardInterrupt:
        show_problem("interrupted")
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains at exit
        return 1
    except (ExtsmithError, OSError) as error:
        from extsmith.report.failure import show_failure

        return show_failure(error, as_json=getattr(arguments, "json", False))

"""Runs the command, and turns errors into text and an exit status."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys


def _prepare_process() -> None:
    from extsmith.probe.saved_env import forget_earlier_wrappers
    from extsmith.report.interactive import disable_prompts_in_notebook

    for ending in ("SIGTERM", "SIGHUP"):  # as exceptions, so that compilers are stopped and folders removed
        if hasattr(signal, ending) and signal.getsignal(getattr(signal, ending)) == signal.SIG_DFL:
            signal.signal(getattr(signal, ending), lambda number, _: sys.exit(128 + number))
    forget_earlier_wrappers(os.environ)
    disable_prompts_in_notebook()


def _run(words: list[str]) -> int:
    from extsmith.cli.options import json_is_set
    from extsmith.cli.parser import command_module, parse
    from extsmith.model.errors import ExtsmithError

    # A guess, for errors that are raised during parsing.
    as_json = "--json" in words[: words.index("--") if "--" in words else None]
    try:
        arguments = parse(words)
        as_json = getattr(arguments, "json", False)
        _prepare_process()
        status: int = command_module(words[0]).run(arguments)
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains at exit
        return 1
    except (ExtsmithError, OSError) as error:
        from extsmith.report.failure import show_failure

        return show_failure(error, as_json=as_json or json_is_set(in_project=words[0] != "explain"))


def _show_traceback(_: object, error: BaseException, __: object) -> None:
    """Prints the traceback with passwords masked."""
    import traceback

    from extsmith.report.console import show_problem

    show_problem("".join(traceback.format_exception(error)).rstrip())


def _show_overview(words: list[str]) -> int:
    from extsmith.cli.parser import overview

    if words:
        overview().parse_args(words[:1])  # which prints and exits
    overview().print_help(sys.stderr)
    return 2


def main(argv: list[str] | None = None) -> int:
    """Imports come late, so that `--help` is quick and Ctrl-C is caught from the first moment."""
    words = sys.argv[1:] if argv is None else argv
    sys.excepthook = _show_traceback
    if words[:1] == ["explain"] and argv is None:
        gc.disable()  # the run is short and its memory bounded, so collecting only costs time
        atexit.register(gc.freeze)
    try:
        return (
            _run(words) if words and words[0] not in ("-h", "--help", "--version") else _show_overview(words)
        )
    except KeyboardInterrupt:
        sys.stderr.write("interrupted\n")
        return 128 + signal.SIGINT

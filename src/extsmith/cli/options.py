"""The options that more than one command has, and their groups in --help."""

from __future__ import annotations

import os
from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any

SWITCH: dict[str, Any] = {"action": "store_true", "default": None}  # None lets a variable turn it on


def listed(metavar: str) -> dict[str, Any]:
    return {"action": "append", "default": [], "metavar": metavar}


# By long name: the short one, how it is read, and the usual help.
_OPTIONS: dict[str, tuple[str | None, dict[str, Any], str]] = {
    "requirement": ("-r", listed("FILE"), "take the entries of a requirements file"),
    "constraint": ("-c", listed("FILE"), "limit versions, as in pip"),
    "config-settings": ("-C", listed("KEY=VALUE"), "pass a setting to the build backend"),
    "no-deps": (None, SWITCH, "leave run-time dependencies out"),
    "rebuild": (None, SWITCH, "build everything again, using nothing that is cached"),
    "no-mend": (None, SWITCH, "build the source exactly as it is"),
    "fit": (None, SWITCH, "take the newest release or commit that fits this torch"),
    "no-build-isolation": (None, SWITCH, SUPPRESS),  # as READMEs have it: every build sees the user's torch
    "index-url": ("-i", listed("URL"), "the package index, in place of pip's setting"),
    "extra-index-url": (None, listed("URL"), "another package index"),
    "find-links": ("-f", listed("PLACE"), "a folder or page of archives and wheels"),
    "no-index": (None, SWITCH, "look only in --find-links"),
    "pre": (None, SWITCH, "allow pre-releases"),
    "python": (None, {"metavar": "PATH"}, "the interpreter or environment (default: the active one)"),
    "torch": (
        None,
        {"metavar": "VERSION"},
        "another torch than the installed one: 2.4, 2.4.1+cu118, 2.4.1+cpu",
    ),
    "cuda": (None, {"metavar": "VERSION"}, "another CUDA than torch's: 12.4"),
    "arch": (None, {"metavar": "LIST"}, "GPUs, such as 8.6,9.0 or gfx90a (default: this machine's)"),
    "cpu-only": (None, SWITCH, "no GPU code"),
    "jobs": ("-j", {"metavar": "N"}, "compilers at once (default: by cores and memory)"),
    "yes": ("-y", SWITCH, "download tools without asking"),
    "strict": (None, SWITCH, "stop if CC, CXX or CUDA_HOME names a tool that cannot work"),
    "managed-tools": (None, SWITCH, "use only tools that extsmith downloads"),
    "lock": (None, {"metavar": "FILE"}, "record the exact tools and sources, or repeat them"),
    "notes": (None, {"metavar": "FILE"}, "your own notes on what projects need"),
    "plain": (None, SWITCH, "compile with no shortcut"),
    "audit": (None, SWITCH, "compile each file both ways, and fail if the code differs"),
    "no-object-cache": (None, SWITCH, "do not reuse or store compiled objects"),
    "shared-cache": (None, {"metavar": "URL"}, "a team's object cache, in Redis or S3"),
    "workers": (None, {"metavar": "URL"}, "an sccache-dist scheduler to send compiles to"),
    "dry-run": (None, SWITCH, "only say what would be done"),
    "offline": (None, SWITCH, "use no network"),
    "json": (None, SWITCH, "print one JSON object"),
    "verbose": ("-v", SWITCH, "show the tools' own output"),
    "quiet": ("-q", SWITCH, "show no progress"),
}
_SHARED = ("python", "arch", "jobs", "yes", "dry-run", "offline", "json", "verbose", "quiet")
_OF_THE_INDEX = ("index-url", "extra-index-url", "find-links", "no-index", "pre")


def add_group(parser: ArgumentParser, title: str, *names: str, **helps: str) -> Any:
    """`helps` gives some of the options other words. Returns the group."""
    group = parser.add_argument_group(title)
    for name in names:
        short, reading, usual = _OPTIONS[name]
        group.add_argument(*filter(None, (short, f"--{name}")), **reading, help=helps.get(_key(name), usual))
    return group


def accept_shared_options(parser: ArgumentParser) -> None:
    """So that a script can give them to every command. Those that this one lacks have no effect."""
    for name in (name for name in _SHARED if f"--{name}" not in parser._option_string_actions):
        short, reading, _ = _OPTIONS[name]
        parser.add_argument(*filter(None, (short, f"--{name}")), **reading, dest="unused", help=SUPPRESS)


def add_source_options(parser: ArgumentParser) -> Any:
    names = ("requirement", "constraint", "config-settings", "no-deps", "rebuild", "no-mend", "fit")
    parser.add_argument(
        "specs", nargs="*", metavar="SPEC", help="a name, folder, archive or git+URL, as for pip"
    )
    group = add_group(parser, "what to build", *names, "no-build-isolation")
    add_index_options(parser)
    return group


def add_index_options(parser: ArgumentParser, *more: str) -> None:
    add_group(parser, "where to look", *_OF_THE_INDEX, *more)


def add_target_options(parser: ArgumentParser) -> None:
    add_group(parser, "what to build for", "python", "arch", "cpu-only")


def add_toolchain_options(parser: ArgumentParser) -> None:
    add_group(parser, "tools", "yes", "strict", "managed-tools", "lock", "notes", "offline")
    add_group(parser, "compiling", "jobs", "plain", "audit", "no-object-cache", "shared-cache", "workers")
    add_group(parser, "output", "dry-run", "json", "verbose", "quiet")


def _key(name: str) -> str:
    return name.replace("-", "_")


def pip_options(arguments: Namespace) -> tuple[tuple[str, str], ...]:
    """By pip's names for them, with paths made absolute."""
    options = []
    for name in (*_OF_THE_INDEX, "constraint"):
        given = getattr(arguments, _key(name), None)
        if given is True:
            options.append((name, "true"))
        elif given:
            options += [(name, os.path.abspath(each) if os.path.exists(each) else each) for each in given]
    return tuple(options)


def json_is_set(*, in_project: bool) -> bool:
    """By EXTSMITH_JSON or, if asked, in pyproject.toml. Another setting that is malformed does not stop it."""
    if in_project:
        from extsmith.model.errors import ExtsmithError
        from extsmith.system.settings import load_settings

        try:
            return load_settings({}).json
        except (ExtsmithError, OSError):
            pass
    return os.environ.get("EXTSMITH_JSON", "").strip().lower() in ("1", "true", "yes", "on")

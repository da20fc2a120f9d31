"""The options that more than one command has, and their groups in --help."""

from __future__ import annotations

import os
from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any

FLAG: dict[str, Any] = {"action": "store_true", "default": None}  # None lets a variable turn it on


def repeatable(metavar: str) -> dict[str, Any]:
    return {"action": "append", "default": [], "metavar": metavar}


# By long name: the short name, the keywords for argparse, and the default help.
_OPTIONS: dict[str, tuple[str | None, dict[str, Any], str]] = {
    "requirement": ("-r", repeatable("FILE"), "read packages from a requirements file"),
    "constraint": ("-c", repeatable("FILE"), "limit versions, as in pip"),
    "config-settings": ("-C", repeatable("KEY=VALUE"), "pass a setting to the build backend"),
    "no-deps": (None, FLAG, "do not install run-time dependencies"),
    "rebuild": (None, FLAG, "build everything again, using nothing that is cached"),
    "no-mend": (None, FLAG, "do not mend (automatically patch) the source"),
    "fit": (None, FLAG, "use the newest release or commit that works with this torch"),
    "no-build-isolation": (None, FLAG, SUPPRESS),  # ignored: every build sees the user's torch
    "index-url": ("-i", repeatable("URL"), "the package index (default: pip's setting)"),
    "extra-index-url": (None, repeatable("URL"), "another package index"),
    "find-links": ("-f", repeatable("PLACE"), "a folder or page of archives and wheels"),
    "no-index": (None, FLAG, "look only in --find-links"),
    "pre": (None, FLAG, "allow pre-releases"),
    "publishers": (
        None,
        {"metavar": "LIST"},
        "who to ask for ready-made wheels: makers (default), third parties' names, all or none",
    ),
    "python": (None, {"metavar": "PATH"}, "the interpreter or environment (default: the active one)"),
    "torch": (
        None,
        {"metavar": "VERSION"},
        "a torch version other than the installed one: 2.4, 2.4.1+cu118, 2.4.1+cpu",
    ),
    "cuda": (None, {"metavar": "VERSION"}, "a CUDA version other than torch's: 12.4"),
    "arch": (None, {"metavar": "LIST"}, "GPUs, such as 8.6,9.0 or gfx90a (default: this machine's)"),
    "cpu-only": (None, FLAG, "build without GPU code"),
    "jobs": ("-j", {"metavar": "N"}, "parallel compile jobs (default: based on cores and memory)"),
    "yes": ("-y", FLAG, "download tools without asking"),
    "strict": (None, FLAG, "stop if CC, CXX or CUDA_HOME names a tool that cannot work"),
    "managed-tools": (None, FLAG, "use only tools that extsmith downloads"),
    "lock": (None, {"metavar": "FILE"}, "record the exact tools and sources in FILE, or reuse them"),
    "notes": (None, {"metavar": "FILE"}, "your own notes on what projects need"),
    "plain": (None, FLAG, "turn off the fast compile"),
    "audit": (None, FLAG, "compile with and without the fast compile, and fail if the code differs"),
    "no-object-cache": (None, FLAG, "do not reuse or store compiled objects"),
    "shared-cache": (None, {"metavar": "URL"}, "a shared object cache, in Redis or S3"),
    "workers": (None, {"metavar": "URL"}, "an sccache-dist scheduler to send compiles to"),
    "dry-run": (None, FLAG, "only show what would be done"),
    "offline": (None, FLAG, "use no network"),
    "json": (None, FLAG, "print one JSON object"),
    "verbose": ("-v", FLAG, "show the tools' own output"),
    "quiet": ("-q", FLAG, "show no progress"),
}
_SHARED = ("python", "arch", "jobs", "yes", "dry-run", "offline", "json", "verbose", "quiet")
_INDEX_OPTIONS = ("index-url", "extra-index-url", "find-links", "no-index", "pre")


def add_group(parser: ArgumentParser, title: str, *names: str, **helps: str) -> Any:
    """`helps` overrides the help of some options. Returns the group."""
    group = parser.add_argument_group(title)
    for name in names:
        short, keywords, usual = _OPTIONS[name]
        group.add_argument(*filter(None, (short, f"--{name}")), **keywords, help=helps.get(_key(name), usual))
    return group


def accept_shared_options(parser: ArgumentParser) -> None:
    """Accepts and ignores the shared options that this command lacks, so a script can pass them to every command."""
    for name in (name for name in _SHARED if f"--{name}" not in parser._option_string_actions):
        short, keywords, _ = _OPTIONS[name]
        parser.add_argument(*filter(None, (short, f"--{name}")), **keywords, dest="unused", help=SUPPRESS)


def add_source_options(parser: ArgumentParser) -> Any:
    names = ("requirement", "constraint", "config-settings", "no-deps", "rebuild", "no-mend", "fit")
    parser.add_argument(
        "specs", nargs="*", metavar="SPEC", help="a name, folder, archive or git+URL, as for pip"
    )
    group = add_group(parser, "what to build", *names, "no-build-isolation")
    add_index_options(parser, "publishers")
    return group


def add_index_options(parser: ArgumentParser, *more: str) -> None:
    add_group(parser, "where to look", *_INDEX_OPTIONS, *more)


def add_target_options(parser: ArgumentParser) -> None:
    add_group(parser, "what to build for", "python", "arch", "cpu-only")


def add_toolchain_options(parser: ArgumentParser) -> None:
    add_group(parser, "tools", "yes", "strict", "managed-tools", "lock", "notes", "offline")
    add_group(parser, "compiling", "jobs", "plain", "audit", "no-object-cache", "shared-cache", "workers")
    add_group(parser, "output", "dry-run", "json", "verbose", "quiet")


def _key(name: str) -> str:
    return name.replace("-", "_")


def pip_options(arguments: Namespace) -> tuple[tuple[str, str], ...]:
    """The options to pass on to pip, with paths made absolute."""
    options = []
    for name in (*_INDEX_OPTIONS, "constraint"):
        given = getattr(arguments, _key(name), None)
        if given is True:
            options.append((name, "true"))
        elif given:
            options += [(name, os.path.abspath(value) if os.path.exists(value) else value) for value in given]
    return tuple(options)


def json_is_set(*, in_project: bool) -> bool:
    """Reads EXTSMITH_JSON and, with `in_project`, pyproject.toml. Works even if another setting is malformed."""
    if in_project:
        from extsmith.model.errors import ExtsmithError
        from extsmith.system.settings import load_settings

        try:
            return load_settings({}).json
        except (ExtsmithError, OSError):
            pass
    return os.environ.get("EXTSMITH_JSON", "").strip().lower() in ("1", "true", "yes", "on")

"""Reads the few options of `uv pip install` that matter to a build. uv itself gets all of them unchanged."""

from __future__ import annotations

import os
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from extsmith.project.scripts import text_of
from extsmith.system.processes import ask

_SWITCHES = ("system", "no-index", "no-deps", "offline", "require-hashes")
# pip's name for each option, with uv's names and variables.
_INDEX_OPTIONS = {
    "index-url": (("-i", "--index-url", "--default-index"), ("UV_DEFAULT_INDEX", "UV_INDEX_URL")),
    "extra-index-url": (("--extra-index-url", "--index"), ("UV_INDEX", "UV_EXTRA_INDEX_URL")),
    "find-links": (("-f", "--find-links"), ("UV_FIND_LINKS",)),
}


def is_install(words: Sequence[str]) -> bool:
    """`uv run pip install` and `uv tool run pip install` start pip."""
    at = next((at for at, pair in enumerate(pairwise(words)) if pair == ("pip", "install")), None)
    return at is not None and "run" not in words[:at]


def read_options(words: Sequence[str]) -> Namespace:
    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name in _SWITCHES:
        parser.add_argument(f"--{name}", action="store_true")
    for name, (spellings, _) in _INDEX_OPTIONS.items():
        parser.add_argument(*spellings, dest=name, action="append", default=[])
    parser.add_argument("-p", "--python", default=os.environ.get("UV_PYTHON"))
    parser.add_argument("-b", "--build-constraint", "--build-constraints")
    parser.add_argument("--override", "--overrides")
    parser.add_argument("--directory", default=".")
    parser.add_argument("--no-binary")
    parser.add_argument("-r", "--requirement", "--requirements", action="append", default=[])
    options, others = parser.parse_known_args(words)
    return Namespace(**vars(options), others=others)


def _lists(options: Namespace) -> str:
    files = (Path(options.directory, name) for name in options.requirement)
    return "\n".join(text_of(file) for file in files if file.is_file())


def names_torch(options: Namespace) -> bool:
    """Whether the user asks for a particular torch."""
    is_listed = re.search(r"(?im)^\s*torch\s*[=<>~!@]", _lists(options))
    return bool(is_listed or any(re.match(r"(?i)torch(?![\w./-])", word) for word in options.others))


def has_hashes(options: Namespace) -> bool:
    """Unlike pip, uv checks the hashes that are given without asking for the rest."""
    is_listed = re.search(r"--hash|\bsha256\b", _lists(options))
    return bool(options.require_hashes or os.getenv("UV_REQUIRE_HASHES") or is_listed)


def can_run_twice(options: Namespace) -> bool:
    """A list that comes from a pipe can be read only once."""
    return not any(name == "-" or Path(options.directory, name).is_fifo() for name in options.requirement)


def pip_options(options: Namespace) -> list[tuple[str, str]]:
    found = [("no-index", "true")] * options.no_index
    for name, (_, variables) in _INDEX_OPTIONS.items():
        separator = "," if name == "find-links" else None
        from_variables = (
            os.environ[variable].split(separator) for variable in variables if os.getenv(variable)
        )
        values = getattr(options, name) or [value for values in from_variables for value in values]
        found += [(name, re.sub(r"^[\w.-]+=", "", value)) for value in values]  # an index may be NAME=URL
    return found


def target_python(uv: str, options: Namespace) -> Path | None:
    """The interpreter that uv will install for."""
    # Unlike `uv pip`, this command would follow a .python-version file.
    command = [uv, "python", "find", "--no-config", "--no-project", "--directory", options.directory]
    answer = ask([*command, *["--system"] * options.system, *filter(None, [options.python])], timeout=60)
    return Path(options.directory, answer.output.strip()).absolute() if answer.ok else None

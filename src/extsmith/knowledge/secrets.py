"""Decides which values are known to be harmless and which may be secrets, using data/secrets.toml."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from extsmith.knowledge.files import table

_MAX_HARMLESS_LENGTH = 4000
_MAX_NESTING = 50
_PATH_OPTION = re.compile(r"-(?:I|L|B|isystem)(/.*)")
_FORWARDING_OPTION = re.compile(r"(?:-W[lap],|-X[a-z]+=)(.+)")


def _matches_any(name: str, patterns: Iterable[str]) -> bool:
    plain = re.sub(r"[\W_]+", "_", name).strip("_").upper() or "_"
    return any(fnmatch.fnmatchcase(plain, pattern) for pattern in patterns)


def is_secret_name(name: str) -> bool:
    return _matches_any(name, table("secrets")["secret_names"])


def describes_the_machine(name: str) -> bool:
    """Such as USER or CXX."""
    patterns = table("secrets")["descriptive_names"] + table("variables")["incidental"]
    patterns += table("wheelhouses")["not_options"]
    return _matches_any(name, patterns) and not is_secret_name(name)


def is_existing_path(value: str) -> bool:
    """Also true for a list of existing paths."""
    paths = [path for path in re.split(f"[;{os.pathsep}]", value) if path]
    return bool(paths) and all(os.path.isabs(path) and os.path.exists(path) for path in paths)


def is_harmless_argument(word: str) -> bool:
    arguments = table("secrets")["arguments"]
    if len(re.findall("[=,]", word)) > _MAX_NESTING:
        return False
    if re.fullmatch(arguments["whole"], word):
        return True
    if path := _PATH_OPTION.fullmatch(word):
        return is_existing_path(path[1])
    if passed := _FORWARDING_OPTION.fullmatch(word):
        return all(map(is_harmless_argument, passed[1].split(",")))
    if not word.startswith("-"):
        return is_harmless("", word)
    name, _, value = word.partition("=")
    return bool(re.fullmatch(arguments["names"], name)) and is_harmless(
        name.removeprefix("-D").partition(":")[0], value
    )


def is_harmless(name: str, value: str) -> bool:
    """`name` is that of a variable or the key of a config setting."""
    if is_secret_name(name) or len(value) > _MAX_HARMLESS_LENGTH:
        return False
    if value.lstrip().startswith("-"):
        return all(map(is_harmless_argument, value.split()))
    rows = table("secrets")["harmless"]
    fits = any(re.fullmatch(row["value"], value) and _matches_any(name, row["names"]) for row in rows)
    return fits or is_existing_path(value)


def harmless_or_none(name: str, value: str | None) -> str | None:
    return value if value is not None and is_harmless(name, value) else None


def checked_options(stated: object) -> dict[str, Any] | None:
    """None unless a record's options have the right shape."""
    if not isinstance(stated, dict):
        return None
    try:
        pairs = [*stated.get("config_settings", ()), *stated.get("variables", {}).items()]
        fits = all(isinstance(name, str) and isinstance(value, str | None) for name, value in pairs)
        return dict(stated) if fits and all(isinstance(d, str) for d in stated.get("digests", ())) else None
    except (TypeError, ValueError, AttributeError):
        return None


def without_secrets(options: Mapping[str, Any]) -> dict[str, Any]:
    """A record's options, with null for each value that is not known to be harmless."""
    settings, variables = options.get("config_settings", ()), options.get("variables", {})
    return {
        **options,
        "config_settings": [[key, harmless_or_none(key, value)] for key, value in settings],
        "variables": {name: harmless_or_none(name, value) for name, value in variables.items()},
    }

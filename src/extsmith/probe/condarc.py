"""Reads the user's and the site's conda settings from the same files as conda."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from string import Template
from typing import Any

from extsmith.knowledge.files import table
from extsmith.model.errors import UsageError


def _files() -> Iterator[Path]:
    # CONDA_ROOT is not exported, so derive it from CONDA_EXE, which is in its bin folder.
    program = os.environ.get("CONDA_EXE")
    variables = {"CONDA_ROOT": os.path.dirname(os.path.dirname(program))} if program else {}
    variables |= {name: value for name, value in os.environ.items() if value}
    for place in table("places")["condarc"]:
        try:
            path = Path(os.path.expanduser(Template(place).substitute(variables)))
        except KeyError:
            continue
        parts = sorted(file for suffix in ("yml", "yaml") for file in path.glob(f"condarc.d/*.{suffix}"))
        for file in (path, path / ".condarc", path / "condarc", *parts, path / ".mambarc"):
            if os.path.isfile(file) and os.access(file, os.R_OK):
                yield file


def _expanded(value: Any) -> Any:
    """Expands variables, in which users keep a mirror's token."""
    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    return os.path.expandvars(value) if isinstance(value, str) else value


def conda_settings() -> dict[str, Any]:
    """As in conda, the tables of several files are merged, and a variable beats every file."""
    import yaml

    settings: dict[str, Any] = {}
    for file in _files():
        try:
            values = {} | (yaml.safe_load(file.read_bytes()) or {})
        except (yaml.YAMLError, TypeError, ValueError) as error:
            why = str(error).partition("\n")[0]
            raise UsageError(f"conda's {file} is not valid: {why}", code="setting-malformed") from None
        for key, value in values.items():
            are_tables = isinstance(value, dict) and isinstance(settings.get(key), dict)
            settings[key] = settings[key] | value if are_tables else value
    for key in ("channel_alias", "ssl_verify"):
        settings[key] = os.environ.get(f"CONDA_{key.upper()}") or settings.get(key)
    return settings | {key: _expanded(settings.get(key)) for key in ("channel_alias", "custom_channels")}

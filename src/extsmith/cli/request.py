"""Turns the arguments of `install`, `build` and `fetch` into a request."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from extsmith.cli.options import pip_options
from extsmith.fetch.requirements import config_setting
from extsmith.fetch.specs import parse_spec
from extsmith.model.errors import UsageError
from extsmith.pipeline.install import InstallRequest
from extsmith.system.settings import Settings


def make_request(
    arguments: Namespace, *, editables: Sequence[str] = (), output: Path | None = None
) -> InstallRequest:
    return InstallRequest(
        specs=(*map(parse_spec, arguments.specs), *(parse_spec(text, editable=True) for text in editables)),
        requirement_files=tuple(arguments.requirement),
        pip_options=pip_options(arguments),
        config_settings=tuple(map(config_setting, arguments.config_settings)),
        no_deps=bool(arguments.no_deps),
        output=output,
    )


def with_locked_specs(request: InstallRequest, settings: Settings, command: str) -> InstallRequest:
    """If the command line names no package, takes the packages from the lock file."""
    if request.specs or request.requirement_files:
        return request
    if not settings.lock:
        raise UsageError("nothing was named to build", f"For example: extsmith {command} torch-scatter")
    from extsmith.pipeline.lockfile.sources import locked_specs

    return replace(request, specs=locked_specs(Path(os.path.expanduser(settings.lock))))

"""What `env` and `run` print."""

from __future__ import annotations

import os
import sys

from extsmith.model.environment import Environment
from extsmith.model.explanation import ExplainedError
from extsmith.model.toolchain import Toolchain
from extsmith.report.console import show_code, show_json, show_result
from extsmith.report.documents import common_keys, toolchain_document
from extsmith.report.env_formats import FORMATS


def show_variables(
    machine: Environment,
    variables: dict[str, str],
    path_prefix: list[str],
    toolchain: Toolchain,
    *,
    as_json: bool,
    output_format: str,
) -> None:
    """`path_prefix` is what the toolchain adds to PATH."""
    if as_json:
        show_json(
            {**common_keys(machine), "variables": variables, "toolchain": toolchain_document(toolchain)},
            code=("variables",),
        )
        return
    show_code("\n".join(FORMATS[output_format](variables, path_prefix, sys.stdout.encoding or "utf-8")))
    if output_format == "github" and (file := os.environ.get("GITHUB_PATH")):
        # The runner puts these in front of any PATH that a step sets, the last line first.
        with open(file, "ab") as stream:
            stream.writelines(os.fsencode(f"{entry}\n") for entry in reversed(path_prefix))


def show_preview(machine: Environment, toolchain: Toolchain, *, as_json: bool) -> None:
    if as_json:
        show_json({**common_keys(machine), "toolchain": toolchain_document(toolchain), "dry_run": True})
    else:
        show_result(f"# would use {toolchain.with_downloads}")


def show_run_result(
    machine: Environment, status: int, failure: ExplainedError | None, *, as_json: bool
) -> None:
    if failure:
        from extsmith.report.failure import show_failure

        show_failure(failure, as_json=as_json, exit_status=status)
    elif as_json:
        show_json({**common_keys(machine), "exit_status": status})

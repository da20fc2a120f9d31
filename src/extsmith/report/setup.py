"""The plan and the result of `setup`."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterator
from typing import Any

from extsmith.model.errors import ExtsmithError
from extsmith.model.setup import Component, SetupOutcome, SetupPlan, TargetEnvironment, UndoOutcome
from extsmith.model.version import dotted
from extsmith.report.builds import package_document
from extsmith.report.console import printable, show_json, show_problem, show_result, write
from extsmith.report.documents import common_keys
from extsmith.report.failure import show_failure
from extsmith.report.layout import counted, labelled
from extsmith.report.progress import duration

_METHODS = {
    "install": "build and install",
    "editable": "install in editable mode",
    "in-place": "build in place",
    "cmake": "build with CMake",
    "script": "run its compile script",
    "first-use": "compiles at first use",
}
_LABEL_WIDTH = len("environment")


def _environment(environment: TargetEnvironment) -> str:
    machine = environment.machine
    if environment.synced_by_uv and environment.is_new:
        return f"{environment.folder}, which uv makes"
    torch = f"{machine.torch} ({environment.reason})" if environment.torch_requirement else machine.torch
    new = ", new," * environment.is_new
    return f"{environment.folder}{new} with Python {dotted((machine.python.version or ())[:2])} and {torch}"


def _title(component: Component) -> str:
    path = "the root" if component.path == "." else component.path
    return f"{path} ({component.name})" if component.name else path


def _component(component: Component, plan: SetupPlan) -> str:
    options = [*map("=".join, component.variables), *(value for _, value in component.config_settings)]
    how = _METHODS[component.method] + f", with {' '.join(options)}" * bool(options)
    source = f" (from {component.instructed_by})" if component.instructed_by else ""
    return f"{_title(component)}: {'up to date' if component in plan.up_to_date else how + source}"


def _relaxed(plan: SetupPlan) -> Iterator[tuple[str, str]]:
    return (
        ("relaxed", f"{pin.requirement} ({pin.origin}): {pin.reason}") for pin in plan.requirements.relaxed
    )


def _rows(rows: list[tuple[str, str]]) -> list[str]:
    return [line for label, text in rows if text for line in labelled(label.ljust(_LABEL_WIDTH), text)]


def render_plan(plan: SetupPlan) -> str:
    left_out = (*plan.left_out, *plan.requirements.left_out)
    rows = [
        ("environment", _environment(plan.environment)),
        ("submodules", ", ".join(plan.submodules)),
        ("sync", "with uv, except for the extensions" * plan.needs_sync),
        ("install", ", ".join(map(str, plan.requirements.missing))),
        *_relaxed(plan),
        ("patch", ", ".join(plan.patched_files)),
        *(("build", _component(component, plan)) for component in plan.components),
        *(("left out", f"{entry.subject}: {entry.reason}") for entry in left_out),
    ]
    return "\n".join([f"plan for {plan.root}", *_rows(rows)])


def show_plan(plan: SetupPlan) -> None:
    show_problem(render_plan(plan) + "\n")


def show_patch(patch: bytes, *, as_result: bool = False) -> None:
    """Unmasked, since the user has to see exactly what will be written."""
    text = printable(patch.decode(errors="replace").replace("\r\n", "\n"))
    write(sys.stdout if as_result else sys.stderr, text + "\n" * (not as_result))


def _next_steps(plan: SetupPlan) -> Iterator[tuple[str, str]]:
    environment = plan.environment
    if environment.is_new:
        activate = shlex.quote(os.path.relpath(environment.folder / "bin" / "activate"))
        yield "next", "uv run python …" if environment.synced_by_uv else f"source {activate}"


def _how_to_start(plan: SetupPlan) -> list[str]:
    """The command is never wrapped, and works without activating the environment."""
    if not any(component.method == "first-use" for component in plan.components):
        return []
    python = plan.environment.machine.python.executable or "python"
    program = os.path.relpath(plan.root / plan.main_script) if plan.main_script else "SCRIPT.py"
    return [
        "It compiles at first use, so always start its programs through extsmith, like this:",
        "  " + shlex.join(["extsmith", "run", "--", str(python), program]),
    ]


def _result(outcome: SetupOutcome) -> str:
    plan, requirements = outcome.plan, outcome.plan.requirements
    if plan.is_empty:
        return "\n".join(
            [
                f"nothing to do: {plan.root} is set up",
                *_rows([*_relaxed(plan), *_next_steps(plan)]),
                *_how_to_start(plan),
            ]
        )
    patched = f"{counted(len(plan.patched_files), 'file')}; `extsmith setup --undo` takes that back"
    rows = [
        ("environment", _environment(plan.environment).replace(", which uv makes", "")),
        ("installed", counted(len(requirements.missing), "requirement") * bool(requirements.missing)),
        *_relaxed(plan),
        ("patched", patched * bool(plan.patched_files)),
        *(("built" if component.compiles else "installed", _title(component)) for component in plan.to_build),
        *_next_steps(plan),
    ]
    return "\n".join(
        [f"set up {plan.root} ({duration(outcome.seconds)})", *_rows(rows), *_how_to_start(plan)]
    )


def _component_document(component: Component, plan: SetupPlan) -> dict[str, Any]:
    keys = ("path", "name", "method", "instructed_by")
    return {key: getattr(component, key) for key in keys} | {"up_to_date": component in plan.up_to_date}


def _document(outcome: SetupOutcome) -> dict[str, Any]:
    plan, environment, requirements = outcome.plan, outcome.plan.environment, outcome.plan.requirements
    return {
        **common_keys(environment.machine, requirements.unavailable),
        "path": plan.root,
        "target": {"path": environment.folder, "new": environment.is_new, "uv": environment.synced_by_uv},
        "submodules": list(plan.submodules),
        "components": [_component_document(component, plan) for component in plan.components],
        "requirements": list(map(str, requirements.missing)),
        "relaxed": [vars(pin) for pin in requirements.relaxed],
        "left_out": [vars(entry) for entry in (*plan.left_out, *requirements.left_out)],
        "patch": plan.patch.decode(errors="surrogateescape"),
        "packages": list(map(package_document, outcome.packages)),
        "nothing_to_do": plan.is_empty,
        "notes": list(outcome.notes),
        "warnings": list(outcome.warnings),
        "dry_run": outcome.dry_run,
        "seconds": round(outcome.seconds, 2),
    }


def show_setup(outcome: SetupOutcome, *, as_json: bool) -> int:
    """Returns the exit status."""
    plan = outcome.plan
    if as_json:
        show_json(_document(outcome), code=("patch",))
    elif not outcome.dry_run:
        show_result(_result(outcome))
    else:
        show_result(render_plan(plan) + "\n" * bool(plan.patch) + "\nnothing to do" * plan.is_empty)
        show_patch(plan.patch, as_result=True)
        if plan.requirements.unavailable:
            show_failure(ExtsmithError(*plan.requirements.unavailable), as_json=False)
    return 1 if plan.requirements.unavailable else 0


def show_undo(outcome: UndoOutcome, *, as_json: bool) -> None:
    if as_json:
        show_json(common_keys() | vars(outcome))
        return
    verbs = (
        ("would restore", "would remove", "would uninstall")
        if outcome.dry_run
        else ("restored", "removed", "uninstalled")
    )
    lines = [f"{verbs[0]} {path}" for path in outcome.restored]
    lines += [f"{verbs[1]} {counted(len(outcome.removed), 'file')} that `setup` made"] * bool(outcome.removed)
    lines += [f"{verbs[2]} {name}" for name in outcome.uninstalled]
    show_result("\n".join(lines) or "nothing to undo")

"""The result of `wheels`."""

from __future__ import annotations

from dataclasses import asdict
from urllib.parse import unquote

from extsmith.model.publishers import PackageWheels, WheelsResult
from extsmith.report.console import show_json, show_result
from extsmith.report.documents import common_keys


def _headline(package: PackageWheels, result: WheelsResult) -> str:
    torch, here = result.machine.torch, [wheel for wheel in package.wheels if not wheel.torch]
    if fitting := [wheel.version for wheel in here if wheel.names_torch]:
        verdict = f"a wheel of {', '.join(fitting)} for {torch}"
    elif here:
        verdict = f"a wheel of {', '.join(wheel.version for wheel in here)} that may fit {torch}"
    else:
        verdict = f"no wheel found for {torch}"
    lacks_newest = package.version and all(wheel.version != package.version for wheel in here)
    return f"{package.name}: {verdict}" + (
        f" (the index's newest is {package.version})" if lacks_newest else ""
    )


def _lines(package: PackageWheels, result: WheelsResult) -> list[str]:
    lines = [_headline(package, result)]
    for wheel in package.wheels:
        torch = f"with torch {wheel.torch}: " if wheel.torch else ""
        file = unquote(wheel.url.rpartition("/")[2])
        doubt = "" if wheel.names_torch else " (names no torch)"
        lines += ["", f"  {torch}{file}, from {wheel.publisher or 'the index'}{doubt}"]
        lines += [f"       {command}" for command in wheel.commands]
    if not all(wheel.names_torch for wheel in package.wheels):
        lines += ["", "  To see whether a wheel that names no torch fits, add --dry-run to its command."]
    return lines


def show_wheels(result: WheelsResult, *, as_json: bool) -> None:
    if as_json:
        packages = list(map(asdict, result.packages))
        document = {"packages": packages, "notes": result.notes, "warnings": result.warnings}
        show_json(common_keys(result.machine) | document)
    else:
        show_result("\n\n".join("\n".join(_lines(package, result)) for package in result.packages))

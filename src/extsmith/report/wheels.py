"""The result of `wheels`."""

from __future__ import annotations

from dataclasses import asdict
from urllib.parse import unquote

from extsmith.model.publishers import PackageWheels, WheelsResult
from extsmith.report.console import show_json, show_result
from extsmith.report.documents import common_keys


def _lines(package: PackageWheels, result: WheelsResult) -> list[str]:
    here = [wheel.version for wheel in package.wheels if not wheel.torch]
    verdict = f"a wheel of {', '.join(here)}" if here else "no wheel found"
    newest = f" (the index's newest is {package.version})" if package.version not in (None, *here) else ""
    lines = [f"{package.name}: {verdict} for {result.machine.torch}{newest}"]
    for wheel in package.wheels:
        torch = f"with torch {wheel.torch}: " if wheel.torch else ""
        file = unquote(wheel.url.rpartition("/")[2])
        lines += ["", f"  {torch}{file}, from {wheel.publisher or 'the index'}"]
        if not wheel.names_torch:
            lines.append("  It does not say which torch it is for; `install --dry-run` checks that.")
        lines += [f"       {command}" for command in wheel.commands]
    return lines


def show_wheels(result: WheelsResult, *, as_json: bool) -> None:
    if as_json:
        packages = list(map(asdict, result.packages))
        document = {"packages": packages, "notes": result.notes, "warnings": result.warnings}
        show_json(common_keys(result.machine) | document)
    else:
        show_result("\n\n".join("\n".join(_lines(package, result)) for package in result.packages))

"""What `cache` prints."""

from __future__ import annotations

from pathlib import Path

from extsmith.report.console import show_json, show_result
from extsmith.report.documents import common_keys
from extsmith.system.cache import AREAS, Removal, Usage


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def show_usage(folder: Path, usage: dict[str, Usage], *, as_json: bool) -> None:
    total = sum(area_usage.size for area_usage in usage.values())
    if as_json:
        areas = {area: vars(area_usage) for area, area_usage in usage.items()}
        show_json({**common_keys(), "folder": folder, "size": total, "areas": areas})
        return
    width = max(map(len, AREAS))
    rows = [
        f"  {area:<{width}}{area_usage.entries:>5} {_megabytes(area_usage.size):>12}  {AREAS[area]}"
        for area, area_usage in usage.items()
    ]
    show_result("\n".join([f"{folder}: {_megabytes(total)}", *rows]))


def show_removal(removal: Removal, *, dry_run: bool, as_json: bool) -> None:
    if as_json:
        show_json({**common_keys(), "removed": vars(removal), "dry_run": dry_run})
        return
    kept = f"; kept {removal.in_use} that a running command uses" if removal.in_use else ""
    entries = f"{removal.entries} {'entry' if removal.entries == 1 else 'entries'}"
    show_result(f"{'would remove' if dry_run else 'removed'} {entries}, {_megabytes(removal.size)}{kept}")

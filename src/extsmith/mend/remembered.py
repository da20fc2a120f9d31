"""Keeps a plan of mends, so that installing the same source again does not read it again."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import extsmith
from extsmith.fetch.folders import tree_digest
from extsmith.mend.plan import plan_mends
from extsmith.mend.result import Mending
from extsmith.mend.target import MendTarget
from extsmith.model.mends import Mend, Unmended
from extsmith.system.cache import Cache
from extsmith.system.files import digest_of, read_json, write_json

_FORMAT = 1


def remembered_plan(
    cache: Cache,
    top: Path,
    target: MendTarget,
    project: Path,
    *,
    only: frozenset[str] | None = None,
) -> Mending:
    """As `plan_mends` gives it."""
    asked = [
        project.relative_to(top),
        asdict(target),
        only if only is None else sorted(only),
    ]
    installed_at = Path(__file__).stat().st_mtime_ns  # two installs from git may have one version
    key = digest_of([_FORMAT, extsmith.__version__, installed_at, tree_digest(top), asked])
    file = cache.use("logs", f"mends-{key}.json")
    if record := read_json(file):
        with suppress(LookupError, TypeError, ValueError, OSError):
            return _restored(record, top)
    mending = plan_mends(top, target, project, only=only)
    write_json(file, _record(mending))
    return mending


def _record(mending: Mending) -> dict[str, Any]:
    return {
        "changes": [vars(change) for change in mending.changes],
        "remaining": [vars(leftover) for leftover in mending.remaining],
        "files": {name: content.decode("latin-1") for name, content in mending.files.items()},
        "originals": list(mending.originals),
    }


def _restored(record: dict[str, Any], top: Path) -> Mending:
    def leftover(at_most: list[Any], **fields: Any) -> Unmended:
        return Unmended(at_most=tuple((name, tuple(release)) for name, release in at_most), **fields)

    return Mending(
        tuple(Mend(**fields) for fields in record["changes"]),
        tuple(leftover(**fields) for fields in record["remaining"]),
        {name: text.encode("latin-1") for name, text in record["files"].items()},
        {name: (top / name).read_bytes() for name in record["originals"]},
    )

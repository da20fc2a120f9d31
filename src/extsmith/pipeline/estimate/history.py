"""What this machine has measured in a project's earlier builds."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict

from packaging.utils import canonicalize_name

from extsmith.model.estimate import FileCost
from extsmith.system.cache import Cache
from extsmith.system.files import read_json, write_json


class History:
    """The last measurement of each file. Builds with other `conditions` have other costs, and are kept apart."""

    def __init__(self, cache: Cache, name: str, conditions: object) -> None:
        key = hashlib.sha256(ascii([canonicalize_name(name), conditions]).encode()).hexdigest()[:24]
        self._cache, self._name = cache, f"costs-{key}.json"
        self.costs: dict[str, FileCost] = {}
        self.last_build: list[str] = []  # the files of the last build that finished
        with suppress(
            KeyError, TypeError, ValueError
        ):  # it is only an estimate, so a damaged file is ignored
            stored = read_json(cache.root / "logs" / self._name) or {}
            self.costs = {cost.path: cost for cost in map(_parsed, stored["files"])}
            self.last_build = list(map(str, stored["last_build"]))

    def save(self, measured: Iterable[FileCost], last_build: list[str] | None = None) -> None:
        self.costs |= {cost.path: cost for cost in measured}
        self.last_build = last_build or self.last_build
        document = {"files": list(map(asdict, self.costs.values())), "last_build": self.last_build}
        with suppress(OSError):
            write_json(self._cache.use("logs", self._name), document)


def _parsed(row: dict[str, str]) -> FileCost:
    return FileCost(
        path=str(row["path"]),
        cpu_seconds=max(float(row["cpu_seconds"]), 0.01),
        memory=int(row["memory"]),
        archs=max(0, int(row["archs"])),
        passes=max(1, int(row["passes"])),
    )

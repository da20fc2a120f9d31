"""Learns from a build where its setup.py would download the project's own wheel. guest/own_wheel.py is the other side."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from extsmith.pipeline.job import Job
from extsmith.pipeline.packages import ReplanError
from extsmith.system.files import read_json, write_json

_FILE = "own-wheel.json"  # in a package's work folder


class OwnWheelError(ReplanError):
    """A build has stopped before compiling. The next plan considers the wheel that its script named."""

    def __init__(self, package: str, url: str) -> None:
        super().__init__(package)
        self.package, self.url = package, url


def expect_own_wheel(folder: Path, package: str, known_urls: Iterable[str]) -> None:
    """Asks the build in `folder` to stop and report such an address, unless it is one of those tried already."""
    write_json(folder / _FILE, {"package": canonicalize_name(package), "known": list(known_urls)})


def own_wheel_settings(job: Job, folder: Path) -> dict[str, Any]:
    """The request is passed by value, since a file that the build reads would count as an input of its wheel."""
    return {"request": read_json(folder / _FILE), "file": folder / _FILE, "offline": job.settings.offline}


def replan_if_offered(folder: Path) -> None:
    if (request := read_json(folder / _FILE)) and "url" in request:
        raise OwnWheelError(request["package"], request["url"])

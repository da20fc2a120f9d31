"""What the shim asks of the team for one compile."""

from __future__ import annotations

import os
from typing import NamedTuple

from extsmith.compile.remote.link import CACHE, REMOTE_PROGRAM, WORKERS, Link, current_link
from extsmith.compile.remote.store import SharedStore
from extsmith.compile.slots import Slots


class RemoteCompile(NamedTuple):
    link: Link

    @property
    def remote_program(self) -> str | None:
        return os.path.join(self.link.programs, REMOTE_PROGRAM) if self.link.is_up(WORKERS) else None

    @property
    def slots_here(self) -> Slots | None:
        """They stay when the workers are given up, since the build still starts a cluster's worth of jobs."""
        folder = self.link.slots_folder("here")
        return Slots(folder) if folder.is_dir() else None

    @property
    def store(self) -> SharedStore | None:
        return SharedStore(self.link) if self.link.is_up(CACHE) else None


def part_in_team() -> RemoteCompile | None:
    link = current_link()
    return RemoteCompile(link) if link else None

"""What a command tells its compiles about the sccache servers that it runs, and what they tell it back."""

from __future__ import annotations

import json
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from extsmith.compile.events import REMOTE_VARIABLE, state_folder
from extsmith.compile.slots import Slots

CACHE, WORKERS = "cache", "workers"
PACKING_ALLOWANCE = 4  # times the usual wait, while sccache packs a tool and sends it to the workers
LINK_FILE = "link.json"
REMOTE_PROGRAM = "extsmith-remote"
# sccache sends a compile's variables to the worker, so it gets only those that affect a compiler.
_PASSED_ON = ("LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE", "LC_MESSAGES", "SOURCE_DATE_EPOCH")


class Link(NamedTuple):
    """The connection to one command's sccache servers. Compiles share its state through files in `folder`."""

    folder: str  # private to the command
    sccache: str
    programs: str  # holds the store's dummy compiler and REMOTE_PROGRAM
    cache_seconds: float
    worker_seconds: float
    read_only: bool

    def socket(self, service: str) -> str:
        return os.path.join(self.folder, f"{service}.sock")

    def is_up(self, service: str) -> bool:
        if self.trouble(service) or not os.path.exists(self.socket(service)):
            return False
        with socket.socket(socket.AF_UNIX) as probe:  # or sccache's client would start a server of its own
            probe.settimeout(self.cache_seconds)
            if probe.connect_ex(self.socket(service)) == 0:
                return True
        self.give_up(service, "sccache has stopped")
        return False

    def give_up(self, service: str, why: str) -> None:
        """Stops using a service for the rest of the command. Only the first reason is kept."""
        with suppress(OSError):
            # A link is created atomically, and only once.
            os.symlink(why[:300] or "no reason was given", self._trouble_file(service))

    def trouble(self, service: str) -> str | None:
        with suppress(OSError):
            return os.readlink(self._trouble_file(service))
        return None

    def _trouble_file(self, service: str) -> str:
        return os.path.join(self.folder, f"{service}.trouble")

    def mark(self, what: str) -> None:
        """Adds one to a counter."""
        with suppress(OSError), open(os.path.join(self.folder, f"{what}.count"), "a") as file:
            file.write(".")

    def counted(self, what: str) -> int:
        with suppress(OSError):
            return os.path.getsize(os.path.join(self.folder, f"{what}.count"))
        return 0

    def first_time(self, what: str) -> float:
        """The time at which any compile of the command first called this."""
        with open(os.path.join(self.folder, f"{what}.time"), "a") as file:
            return os.fstat(file.fileno()).st_mtime

    def slots_folder(self, where: str) -> Path:
        """`where` is "here" for the compiles on this machine, or "away" for those on the workers."""
        return Path(self.folder, where)

    def local_slots(self) -> Slots | None:
        """They still apply after the workers are given up, since the build goes on starting as many jobs."""
        folder = self.slots_folder("here")
        return Slots(folder) if folder.is_dir() else None

    def remote_program(self) -> str | None:
        return os.path.join(self.programs, REMOTE_PROGRAM) if self.is_up(WORKERS) else None

    def client_variables(self, service: str) -> dict[str, str]:
        return {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | {
            # A worker's assembler is in /usr/bin, which a build's own PATH may lack.
            "PATH": os.pathsep.join([*os.get_exec_path(), "/usr/bin", "/bin"]),
            "SCCACHE_SERVER_UDS": self.socket(service),
            "SCCACHE_CONF": os.path.join(self.folder, "client.toml"),
            # In case ours dies just now, and the client starts a server of its own.
            "SCCACHE_DIR": os.path.join(self.folder, "unused"),
            "SCCACHE_IDLE_TIMEOUT": "1",
        }


def read_link(folder: str) -> Link | None:
    with suppress(OSError, ValueError, TypeError), open(os.path.join(folder, LINK_FILE), "rb") as file:
        return Link(**json.load(file))
    return None


def current_link() -> Link | None:
    """None outside a build."""
    folder = os.environ.get(REMOTE_VARIABLE)
    return read_link(folder) if folder and state_folder() else None

"""Real small, read-only and noexec disks, in a mount namespace that needs no root."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

_MOUNT = 'cp -a "$0" "$0.was" && mount -t tmpfs -o "size=32m,mode=700" small "$0" && cp -a "$0.was/." "$0"'


class Disk:
    """Takes the place of one folder of a scene, with what it holds, for that scene's commands."""

    def __init__(self, scene, folder, options="rw"):
        if not (shutil.which("unshare") and shutil.which("nsenter")):
            pytest.skip("util-linux's unshare and nsenter are not installed")
        # Without `bind`, mount repeats the disk's `uid=`, which the namespace of an ordinary user refuses.
        script = f'{_MOUNT} && mount -o remount,bind,{options} "$0" && echo mounted && read line'
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._holder = subprocess.Popen(["unshare", "-rm", "sh", "-c", script, folder], **pipes)
        if not self._holder.stdout.readline():
            pytest.skip(f"nothing can be mounted here: {self._holder.communicate()[1].decode().strip()}")
        scene.launcher = [
            "nsenter",
            "--target",
            self._holder.pid,
            "--user",
            "--mount",
            "--preserve-credentials",
        ]
        scene.seen = lambda path: Path(f"/proc/{self._holder.pid}/root{path}")
        self._scene, self._ballast = scene, scene.seen(folder) / "ballast"

    def leave_free(self, size):
        """The ballast has no name, so it is no file of the user's."""
        if not hasattr(self, "_file"):
            self._file = self._ballast.open("wb")
            self._ballast.unlink()
        self._file.truncate(0)
        status = os.statvfs(self._ballast.parent)
        if (taken := status.f_bavail * status.f_frsize - size) > 0:
            os.posix_fallocate(self._file.fileno(), 0, taken)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if hasattr(self, "_file"):
            self._file.close()
        self._holder.communicate(b"\n")

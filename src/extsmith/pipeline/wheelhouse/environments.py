"""Finds or makes an environment with a given Python and torch, to build wheels in."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from extsmith.diagnose.binary.advice import meets_pin
from extsmith.fetch.pip_settings import PipSettings
from extsmith.guest.manifest import write_manifest
from extsmith.model.cause import Fix
from extsmith.model.environment import Python, Torch
from extsmith.model.errors import BlockedError, UsageError
from extsmith.model.toolchain import Download
from extsmith.model.version import dotted, version
from extsmith.pipeline.pip import install_in_new
from extsmith.probe.probe import probe_machine
from extsmith.probe.python import find_python, probe_python
from extsmith.probe.torch import read_torch
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.disk_space import check_disk_space
from extsmith.system.files import digest_of, remove, remove_at_once
from extsmith.system.processes import ask
from extsmith.system.settings import Settings
from extsmith.toolchain.provision import NotOfferedError, Provisioner

_PYTHON_VERSION = re.compile(r"3\.\d{1,2}(\.\d{1,3})?")
_TORCH_VERSION = re.compile(r"(\d{1,2}\.\d{1,3})(\.\d{1,3}[\w.]*)?(\+[A-Za-z0-9.]+)?")
_READY_FILE = "extsmith-ready.json"


@dataclass(frozen=True)
class Base:
    """An interpreter, and the torch that it has."""

    python: Python
    torch: Torch | None

    def has(self, torch: str) -> bool:
        return bool(self.torch and meets_pin(self.torch, torch_pin(torch)))


def torch_pin(text: str) -> str:
    """2.4 is the newest 2.4.x."""
    found = _TORCH_VERSION.fullmatch(text)
    if not found or (found[3] and not found[2]):
        raise UsageError(
            f"--torch: {text!r} is not a version of torch", "Write it like 2.4, 2.4.1 or 2.4.1+cu118"
        )
    return f"=={text}" if found[2] else f"=={text}.*"


def _probe(executable: Path) -> Base:
    python, _, root = probe_python(executable)
    return Base(python, read_torch(root, python.site_dirs) if root else None)


def _installed_pythons(wanted: str) -> Iterator[Path]:
    """On PATH, then pyenv's and uv's, newest first."""
    with suppress(UsageError):
        yield find_python(dotted(version(wanted)[:2]))
    home = Path(os.path.expanduser("~"))
    data = Path(os.environ.get("XDG_DATA_HOME") or home / ".local/share")
    pyenv = Path(os.environ.get("PYENV_ROOT") or home / ".pyenv", "versions")
    uv = Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or data / "uv/python")
    for folders in (pyenv.glob(f"{wanted}*"), uv.glob(f"cpython-{wanted}*")):
        for folder in sorted(folders, key=lambda path: version(path.name), reverse=True):
            yield folder / "bin" / "python3"


@dataclass(frozen=True)
class Environments:
    settings: Settings
    cache: Cache
    progress: Progress
    pip_options: tuple[tuple[str, str], ...]

    def base(self, named: str | None) -> Base | None:
        """Finds or downloads a Python. A dry run returns None instead of downloading."""
        if not named or not _PYTHON_VERSION.fullmatch(named) or os.path.isdir(named):
            return _probe(find_python(named))
        wanted = version(named)
        for executable in (find_python(None), *_installed_pythons(named)):
            with suppress(UsageError):  # such as pyenv's shim for a version that is not selected
                base = _probe(executable)
                if (base.python.version or ())[: len(wanted)] == wanted and not re.search(
                    r"\dt-", base.python.abi or ""
                ):
                    return base
        return None if self.settings.dry_run else _probe(self._download_python(named))

    def _download_python(self, wanted: str) -> Path:
        machine = probe_machine(replace(self.settings, python=sys.executable))
        download = Download(
            part="interpreter", version=wanted, label=f"Python {wanted}", specs=(f"python {wanted}.*",)
        )
        try:
            prefix = Provisioner(machine, self.settings, self.cache, self.progress).fetch((download,))[
                "interpreter"
            ]
        except NotOfferedError:
            summary = f"there is no Python {wanted} here or on conda-forge"
            raise BlockedError(
                "python-version-unsupported", summary, Fix("Install it, and give its path")
            ) from None
        return prefix / "bin" / "python3"

    def with_torch(self, base: Base, torch: str) -> Path | None:
        """The interpreter of an environment with this torch. A dry run returns None instead of creating one."""
        python = base.python
        if base.has(torch):
            return python.executable
        assert python.executable and python.version
        pip = PipSettings(python, offline=self.settings.offline)
        pip.given += self.pip_options
        # Another index may hold another build of the same version.
        indexes = list(pip.reading.search.urls)
        name = f"python{dotted(python.version[:2])}-torch{torch}-{digest_of([python.executable.resolve(), indexes])[:8]}"
        folder = self.cache.use("environments", name)
        executable, title = (
            folder / "bin" / "python",
            f"Python {dotted(python.version[:2])} and torch {torch}",
        )
        with self.cache.writing(
            folder, lambda: self.progress.stage(f"waiting for another install of {title}")
        ):
            if self.cache.is_whole(folder, _READY_FILE) and executable.exists():
                return executable
            if self.settings.dry_run:
                return None
            question = f"Make an environment with {title} in {self.cache.folder}? A GPU build of torch takes several GB."
            if not self.settings.yes and not self.progress.confirm(question):
                raise BlockedError("torch-missing-in-build", f"the environment with {title} was declined")
            self.progress.stage(f"making an environment with {title}")
            try:
                self._make(python.executable, folder, pip, torch)
            except BaseException:
                remove(folder)
                raise
        return executable

    def _make(self, interpreter: Path, folder: Path, pip: PipSettings, torch: str) -> None:
        remove_at_once(folder)  # scripts in it hold its path, so it cannot be made elsewhere and moved
        made = ask([interpreter, "-m", "venv", "--without-pip", folder], timeout=120)
        if not made.ok:
            check_disk_space(self.cache.root, said=made.errors)
            raise BlockedError(
                "packaging-tool-problem", f"{interpreter} cannot make a venv: {made.complaint}"
            )
        python = probe_python(folder / "bin" / "python")[0]
        install_in_new(python, f"torch{torch_pin(torch)}", pip, self.cache, self.progress)
        write_manifest(folder, _READY_FILE, torch=torch)

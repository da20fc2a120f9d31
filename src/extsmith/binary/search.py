"""Where the dynamic loader looks for a library (ld.so(8)), and where else a copy may be."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from extsmith.model.environment import Environment
from extsmith.system.processes import ask

_ORIGIN = re.compile(r"\$(ORIGIN\b|\{ORIGIN\})")


@dataclass(frozen=True)
class Overlay:
    """Makes an unpacked wheel's files appear where they would be installed."""

    files: Path
    install_dir: Path  # the folder that they would be installed in
    replaced: frozenset[Path] = frozenset()  # the files of the version that is installed now

    def installed_path(self, path: Path) -> Path:
        return self.install_dir / path.relative_to(self.files) if path.is_relative_to(self.files) else path

    def real_path(self, path: Path) -> Path | None:
        normalised = Path(os.path.normpath(path))
        if normalised.is_relative_to(self.install_dir) and os.path.exists(
            own := self.files / normalised.relative_to(self.install_dir)
        ):
            return own
        return None if normalised in self.replaced else path if os.path.exists(path) else normalised


def expand_origin(entries: Iterable[str], origin: Path) -> list[Path]:
    return [Path(_ORIGIN.sub(lambda _: str(origin), entry)) for entry in entries]


def read_ldconfig_cache() -> dict[str, list[Path]]:
    """The system's libraries, by name."""
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin") or "ldconfig"
    found: dict[str, list[Path]] = {}
    for name, path in re.findall(r"^\s+(\S+) \(.*\) => (.+)", ask([ldconfig, "-p"]).output, re.MULTILINE):
        found.setdefault(name, []).append(Path(path))
    return found


class LibrarySearch:
    def __init__(self, machine: Environment) -> None:
        self.machine = machine
        variable = os.environ.get("LD_LIBRARY_PATH")
        self.ld_library_path = [Path(entry) for entry in re.split("[:;]", variable)] if variable else []

    @cached_property
    def _system_cache(self) -> dict[str, list[Path]]:
        return read_ldconfig_cache()

    def in_system(self, name: str) -> Iterator[Path]:
        yield from self._system_cache.get(name, ())
        triplet = f"{self.machine.processor}-linux-gnu"
        for folder in (f"lib/{triplet}", "lib64", "lib"):
            yield from (Path(top, folder, name) for top in ("/", "/usr"))

    @cached_property
    def _other_folders(self) -> list[Path]:
        python = self.machine.python
        homes = [os.environ.get(name) for name in ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "ROCM_HOME")]
        prefixes = [
            Path(prefix) for prefix in (python.prefix, python.base_prefix, *homes, "/usr/local") if prefix
        ]
        prefixes += [*sorted(Path("/usr/local").glob("cuda*")), *sorted(Path("/opt").glob("rocm*"))]
        packages = [folder for site in python.site_dirs for folder in sorted(site.glob("nvidia/*/lib"))]
        return [*packages, *(prefix / folder for prefix in prefixes for folder in ("lib", "lib64"))]

    def elsewhere(self, name: str, *near: Path) -> list[Path]:
        return [file for folder in (*near, *self._other_folders) if os.path.isfile(file := folder / name)]

"""Downloads the system libraries that a source needs and the machine lacks, and puts them on the search paths."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from extsmith.knowledge import versions
from extsmith.knowledge.files import table
from extsmith.knowledge.libraries import Library
from extsmith.model.cause import Fix
from extsmith.model.environment import Environment
from extsmith.model.errors import BlockedError
from extsmith.model.toolchain import Download
from extsmith.model.version import dotted
from extsmith.toolchain.provision import NotOfferedError, Provisioner

_GCC_RELEASES = range(7, 20)


def _downloads(libraries: list[Library], machine: Environment) -> list[Download]:
    """Best first. All go into one prefix, so that what they share is there in one version."""
    facts, torch = table("conda_libraries"), machine.torch
    specs = [spec for each in libraries for spec in facts["specs"].get(each.name, [each.conda])]
    if torch and torch.cuda and any(each.name in facts["for_cuda"] for each in libraries):
        specs.append(f"cuda-version={dotted(torch.cuda[:1])}")
    loaded = machine.runtime.glibcxx
    needed = ((release, versions.glibcxx_of_gcc(release)) for release in _GCC_RELEASES)
    newest = max(
        (release for release, glibcxx in needed if glibcxx and loaded and glibcxx <= loaded), default=None
    )
    # A library built by a newer gcc would not load beside the libstdc++ that Python already has.
    limits = [[f"libstdcxx-ng<{newest + 1}", f"libgcc-ng<{newest + 1}"]] if newest else []
    label = ", ".join(each.name for each in libraries)
    return [
        Download(part="library", label=label, specs=(*specs, *limit), without=tuple(facts["left_out"]))
        for limit in (*limits, [])
    ]


def provide(libraries: Iterable[Library], provisioner: Provisioner) -> Path:
    """The prefix that holds them."""
    wanted = sorted(libraries, key=lambda each: each.name)
    downloads = _downloads(wanted, provisioner.machine)
    for download in sorted(downloads, key=lambda each: bool(provisioner.absent((each,)))):
        try:
            return provisioner.fetch((download,))[download.part]
        except NotOfferedError:
            continue
    packages = " ".join(each.apt for each in wanted if each.apt)
    raise BlockedError(
        "system-library-missing",
        f"the build needs {downloads[0].label}, which conda-forge does not have for this machine",
        Fix("Install the development files", (f"sudo apt install {packages}",) if packages else ()),
    )


def _include_folders(libraries: Iterable[Library], prefix: Path) -> list[Path]:
    """Some keep their headers a level down, as Eigen does in include/eigen3."""
    top = prefix / "include"
    starts = [start for each in libraries for start in each.headers.split()]
    deeper = (start for start in starts if not any(top.glob(f"{start}*.h*")))
    folders = {top / found.relative_to(top).parts[0] for start in deeper for found in top.glob(f"*/{start}*")}
    return [top, *sorted(folder for folder in folders if folder.name.lower().startswith(_stems(libraries)))]


def _stems(libraries: Iterable[Library]) -> tuple[str, ...]:
    return tuple(each.name.lower().removeprefix("lib") for each in libraries)


@contextmanager
def on_search_paths(libraries: tuple[Library, ...], prefix: Path | None) -> Iterator[None]:
    """As a user would export them, so the build, its cache key and the relinking all see the same thing."""
    added = prefix and {
        "CPATH": _include_folders(libraries, prefix),
        "LIBRARY_PATH": [prefix / "lib"],
        "CMAKE_PREFIX_PATH": [prefix],
        "PKG_CONFIG_PATH": [prefix / "lib/pkgconfig", prefix / "share/pkgconfig"],
        "PATH": [prefix / "bin"],
    }
    before = {name: os.environ.get(name) for name in added or ()}
    for name, folders in (added or {}).items():
        os.environ[name] = os.pathsep.join(filter(None, (before[name], *map(str, folders))))
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value

"""Finds the packages whose pure wheel compiles at first use what their source release would build."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from extsmith.fetch import archives
from extsmith.model.environment import Environment
from extsmith.model.errors import ExtsmithError
from extsmith.model.source_scan import Recipe
from extsmith.model.spec import ConfigSettings, Spec
from extsmith.pipeline.analysis.build_config import build_config_for
from extsmith.pipeline.options import lacking, options_in_force
from extsmith.project.notes import entries_on, notes_for
from extsmith.project.reader import read_project
from extsmith.project.scripts import GPU_SUFFIXES, SOURCE_SUFFIXES
from extsmith.project.tree import FolderTree
from extsmith.system.files import remove
from extsmith.system.notes import load_notes
from extsmith.system.settings import Settings
from extsmith.toolchain.archs import cpu_switch

if TYPE_CHECKING:
    from extsmith.fetch.index import PackageIndex

_IMPORT = (
    r"(?m)^[ \t]*(from|import)\b([^#\n(]*|[^#\n(]*\([^)]*)\b{0}\b|\b(import_module|load_library)\(.*\b{0}\b"
)
_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_NOT_NAMED = (
    "to build it now, name it on the command line. Otherwise start your program with `extsmith run --`"
)


@dataclass
class OptionalBuild:
    name: str
    published_files: frozenset[str]  # those of the pure wheel that a built one must have too
    obstacle: str | None  # why it is left to pip

    def __str__(self) -> str:
        if self.obstacle:
            return f"{self.name} is left to pip, and compiles at first use: {self.obstacle}"
        return (
            f"{self.name} is built at install, since its published wheel would compile at first use. "
            f"That wheel is used if the build fails, or with PIP_ONLY_BINARY={self.name}"
        )


def _imports_any(wheel: zipfile.ZipFile, modules: Iterable[str]) -> bool:
    names = "|".join(re.escape(module.rpartition(".")[2]) for module in modules)
    pattern = re.compile(_IMPORT.format(f"({names})").encode())
    return any(pattern.search(wheel.read(file)) for file in wheel.namelist() if file.endswith(".py"))


def _is_needed_to_run(file: str, recipe: Recipe) -> bool:
    """A package may compile other source at run time, so only the files that its build compiles can be left out."""
    path = PurePosixPath(file)
    is_incidental = path.parts[0].endswith(".dist-info") or any(part.startswith(".") for part in path.parts)
    is_compiled = any(PurePosixPath(unit.path).name == path.name for unit in recipe.units if unit.sure)
    return not (is_incidental or is_compiled or file.endswith((".pyc", "/")))


def _obstacle(recipe: Recipe, machine: Environment, settings: Settings) -> str | None:
    if settings.lock:
        return "a lock cannot record a build that is optional. To lock a build, name it in PIP_NO_BINARY"
    if not recipe.gpu_extensions and not any(unit.path.endswith(GPU_SUFFIXES) for unit in recipe.units):
        return None
    if switch := cpu_switch(settings):
        return f"{switch} rules out its GPU code"
    has_gpu_support = machine.torch and machine.torch.variant in ("cuda", "rocm")
    return None if has_gpu_support else f"{machine.torch} cannot run its GPU code"


def find_optional_build(
    spec: Spec,
    index: PackageIndex,
    machine: Environment,
    settings: Settings,
    config_settings: ConfigSettings,
    folder: Path,
) -> OptionalBuild | None:
    """For a package whose source release builds, by default, a module that its pure wheel tries to import."""
    if index.pip.is_on("prefer-binary"):
        return None
    if spec.listed and not entries_on(load_notes(settings), spec.name or ""):
        return None  # reading the source of every entry would take too long
    release = index.find(spec)
    if not release.is_pure or not release.source:
        return None
    try:
        archive = index.download(release.source)
        archives.check_hashes(archive, spec.hashes)
        if not archives.may_need_torch(archive):
            return None
        top = archives.unpack(archive, folder)
        project = read_project(top)
        noted = notes_for(top, project.name, settings, config_settings)
        if not project.is_extension or noted.without_kernels:
            return None

        from extsmith.project.recipes import read_recipe  # slow to import

        config = build_config_for(machine, settings, config_settings, noted.variables | settings.environ)
        recipe = read_recipe(FolderTree(top), "", config)
        if not recipe.extensions or not any(unit.sure for unit in recipe.units):
            return None
        with zipfile.ZipFile(index.download(release.wheels[0].url)) as wheel:
            files = wheel.namelist()
            ships_source = any(file.endswith(SOURCE_SUFFIXES) for file in files)
            if (
                not ships_source
                or any(map(_LIBRARY.search, files))
                or not _imports_any(wheel, recipe.extensions)
            ):
                return None
    except (ExtsmithError, zipfile.BadZipFile):  # pip needs no source, and reports a bad wheel itself
        return None
    finally:
        remove(folder)
    is_asked_for = lacking({}, options_in_force(settings, config_settings, project.variables))
    obstacle = None if is_asked_for else _obstacle(recipe, machine, settings)
    if spec.listed:
        obstacle = obstacle or _NOT_NAMED
    needed = frozenset(file for file in files if _is_needed_to_run(file, recipe))
    return OptionalBuild(release.name, needed, obstacle)

"""Reads a project's name, build system and needs."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from extsmith.knowledge.files import parse_toml
from extsmith.model.errors import UsageError
from extsmith.model.needs import Needs
from extsmith.model.version import version
from extsmith.project.scripts import Scripts, files_below, read_scripts, text_of

_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".pyx")
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc", ".ipp", ".tpp")
_MAX_BYTES_FOR_INCLUDES = 200 << 20
_INCLUDE = re.compile(rb"""#[ \t]*include[ \t]*[<"]([^>"\n]+)""")
_TORCH_INCLUDE = re.compile(r"""#\s*include\s*[<"](torch|ATen|c10|THC?)/""")
_TORCH_BUILD = re.compile(r"cpp_extension|find_package\s*\(\s*Torch\b", re.IGNORECASE)
_CUDA_BUILD = re.compile(
    r"CUDAExtension|\bnvcc\b|CUDA_HOME|(?i:(enable_language|find_package|project)\s*\([^)]*CUDA)"
)
_STANDARD = re.compile(r"(?:std[= ](?:c|gnu)\+\+|(?:CXX|CUDA)_STANDARD[ =\"]+|cxx_std_)(1[147]|2[03])\b")
_VARIABLE_READ = re.compile(r"""(?:getenv|environ\.get|environ\[)\(?\s*["'](\w+)["']|ENV\{(\w+)\}""")


@dataclass(frozen=True, kw_only=True)
class Project:
    name: str | None
    backend: str
    backend_path: tuple[str, ...]
    build_requirements: tuple[str, ...]
    dependencies: tuple[str, ...]  # as far as static files tell
    scripts: Scripts
    variables: tuple[str, ...]  # those that the scripts are seen to read
    needs: Needs

    @property
    def is_extension(self) -> bool:
        return bool(self.needs.compiles and self.needs.uses_torch)

    @property
    def needs_torch(self) -> bool:
        return self.is_extension or "torch" in self.scripts.imports


def _pyproject(project: Path) -> dict[str, Any]:
    try:
        document = parse_toml(text_of(project / "pyproject.toml"))
    except ValueError as error:
        raise UsageError(f"the project's pyproject.toml is not valid: {error}") from None
    tables = [document.get(name, {}) for name in ("build-system", "project")]
    if not all(isinstance(table, dict) for table in tables) or not all(
        isinstance(entries, list) and all(isinstance(entry, str) for entry in entries)
        for entries in (tables[0].get("requires", []), tables[1].get("dependencies", []))
    ):
        raise UsageError("the project's pyproject.toml does not list its requirements as lists of strings")
    return document


def _name(project: Path, pyproject: dict[str, Any]) -> str | None:
    stated = (
        re.search(r"^Name: *([\w.-]+)", text_of(project / "PKG-INFO"), re.MULTILINE)
        or re.search(r"^name *= *([\w.-]+)", text_of(project / "setup.cfg"), re.MULTILINE)
        or re.search(r"""\bsetup\([^(]*?\bname\s*=\s*["']([\w.-]+)["']""", text_of(project / "setup.py"))
    )
    declared = pyproject.get("project", {}).get("name")
    return str(declared) if declared else stated[1] if stated else None


def _dependencies(project: Path, pyproject: dict[str, Any], scripts: Scripts) -> tuple[str, ...]:
    found = list(pyproject.get("project", {}).get("dependencies", []))
    found += re.findall(r"^Requires-Dist: *(.+)", text_of(project / "PKG-INFO"), re.MULTILINE)
    for listed in re.findall(r"(?:install|setup)_requires\s*=\s*\[(.*?)\]", scripts.python, re.DOTALL):
        found += re.findall(r"""["']([A-Za-z][^"']*)["']""", listed)
    return tuple(found)


def _needs(files: list[Path], scripts: Scripts, backend: str) -> Needs:
    sources = [file for file in files if file.suffix in _SOURCE_SUFFIXES]
    driver = f"{backend}\n{scripts.python}"
    cmake = bool(scripts.cmake and re.search(r"cmake|scikit_build|skbuild", driver, re.IGNORECASE))
    make = bool(scripts.make and re.search(r"""["']g?make\b""", driver))
    used = "\n".join((scripts.python, scripts.cmake if cmake else "", scripts.make if make else ""))
    kernels = any(file.suffix in (".cu", ".hip") for file in sources) or bool(
        re.search(r"""/\w+\.cu["']""", used)
    )
    minimums = re.findall(r"cmake_minimum_required\s*\(\s*VERSION\s+(\d[\d.]*\d)", scripts.cmake, re.I)
    return Needs(
        compiles=bool(sources or re.search(r"Extension\(", scripts.python) or cmake),
        uses_torch=bool(_TORCH_BUILD.search(used)) or any(_TORCH_INCLUDE.search(text_of(f)) for f in sources),
        cuda_toolkit=kernels or bool(_CUDA_BUILD.search(used)),
        gpu_code=kernels,
        # The lowest, since a higher one may be for a case that does not arise.
        standard=min(map(int, _STANDARD.findall(used)), default=None),
        build_tools=frozenset(
            ["cmake"] * cmake + ["make"] * (make or (cmake and "scikit_build" not in backend))
        ),
        at_least=(("cmake", version(minimums[0].partition("...")[0])),) if cmake and minimums else (),
    )


def _includes(top: Path) -> frozenset[str] | None:
    found: set[bytes] = set()
    size = 0
    for file in files_below(top, re.compile(r"\.git")):
        if file.suffix in (*_SOURCE_SUFFIXES, *_HEADER_SUFFIXES) and file.is_file():
            size += file.stat().st_size
            if size > _MAX_BYTES_FOR_INCLUDES or not os.access(file, os.R_OK):
                return None
            found.update(_INCLUDE.findall(file.read_bytes()))
    return frozenset(name.decode(errors="replace") for name in found)


def read_project(project: Path, top: Path | None = None, *, with_includes: bool = True) -> Project:
    """Listing the includes reads every file, and only choosing a toolchain needs them."""
    pyproject = _pyproject(project)
    system = pyproject.get("build-system", {})
    backend = str(system.get("build-backend", "setuptools.build_meta:__legacy__"))
    files = list(files_below(project))
    if top and top != project:
        files += [file for file in files_below(top) if not file.is_relative_to(project)]
    scripts = read_scripts(project, files)
    return Project(
        name=_name(project, pyproject),
        backend=backend,
        backend_path=tuple(system.get("backend-path", ())),
        build_requirements=tuple(system.get("requires", ("setuptools>=40.8",))),
        dependencies=_dependencies(project, pyproject, scripts),
        scripts=scripts,
        variables=tuple(sorted({a or b for a, b in _VARIABLE_READ.findall(scripts.text)})),
        needs=replace(
            _needs(files, scripts, backend), includes=_includes(top or project) if with_includes else None
        ),
    )

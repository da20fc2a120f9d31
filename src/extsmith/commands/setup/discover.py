"""Finds the parts of a repository that have to be built, how each expects to be built, and in which order."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from extsmith.commands.setup.instructions import Instructions
from extsmith.commands.setup.projects import Listing, LocalProject, projects_in
from extsmith.commands.setup.repository import Repository, below, contains, folder_of, is_in, pattern
from extsmith.model.setup import Component, LeftOut

_CMAKE_LIBRARY = re.compile(
    r"^[ \t]*(?:cuda_add_library|add_library|pybind11_add_module)\s*\(\s*([\w${}-]+)", re.I | re.M
)
_CMAKE_PROJECT = re.compile(r"^[ \t]*project\s*\(\s*([\w-]+)", re.I | re.M)
_CMAKE_TORCH = re.compile(r"find_package\s*\(\s*Torch\b", re.I)
_COMPILER_CALL = re.compile(r"^[^#\n]*(nvcc|g\+\+|gcc|\$\{?(CXX|CC|NVCC))\b.*\s-(shared|-shared)\b", re.M)
_JIT_LOAD = re.compile(
    r"cpp_extension\.load(_inline)?\s*\(|cpp_extension\s+import\s+(\([^)]*|[^\n]*)\bload(_inline)?\b"
)


@dataclass(frozen=True)
class Discovery:
    components: tuple[Component, ...]  # in build order
    left_out: tuple[LeftOut, ...]


def discover(
    repository: Repository,
    instructions: Instructions,
    listings: Mapping[str, Listing],
    excluded: Collection[str] = (),
) -> Discovery:
    """`listings` has the folders that a requirements file or the user names."""

    def is_excluded(folder: str) -> bool:
        return any(path == folder or (path != "." and contains(path, folder)) for path in excluded)

    left_out, chosen = [], list[LocalProject]()
    found = projects_in(repository, instructions, listings)
    # Of several copies, the one that the repository names is kept, or else the one nearest to the root.
    for project in sorted(found, key=lambda project: not project.is_named):
        reason = "--exclude names it" if is_excluded(project.folder) else _why_not(project, chosen)
        if reason and (project.names_extensions or project.is_named):
            left_out.append(LeftOut(project.folder, reason))
        elif not reason and project.is_wanted:
            chosen.append(project)
    projects = [project.component() for project in _in_order(chosen, instructions)]
    components = [
        *_cmake_libraries(repository, instructions, chosen),
        *_compile_scripts(repository, instructions, chosen),
        *projects,
        *_compiled_at_first_use(repository, projects),
    ]
    left_out += _for_old_torch(repository)
    return Discovery(tuple(c for c in components if not is_excluded(c.path)), tuple(left_out))


def _why_not(project: LocalProject, chosen: list[LocalProject]) -> str | None:
    if not project.listing and is_in("examples", project.folder):
        return "it is a test or an example"
    if not project.is_wanted:
        return None
    if not project.is_named and project.is_third_party and not project.is_imported:
        return "it is third-party code that the repository does not import"
    for other in chosen:
        if not project.is_named and project.sources and project.sources <= other.sources:
            return f"{below(other.folder, other.script)} compiles the same sources"
        if "in-place" not in (project.method, other.method) and project.key == other.key:
            return f"{other.folder} installs a package of the same name"
    return None


def _in_order(projects: list[LocalProject], instructions: Instructions) -> list[LocalProject]:
    """What a project needs comes before it. Otherwise the instructions decide, and the root is last."""
    positions: dict[str, int] = {}
    for command in instructions.builds:
        positions.setdefault(command.folder, len(positions))
    projects = sorted(projects, key=lambda p: positions.get(p.folder, len(positions) + (p.folder == ".")))
    sorter = TopologicalSorter[int]()
    for number in range(len(projects)):
        sorter.add(number)
    for number, project in enumerate(projects):
        providers = (
            at for at, other in enumerate(projects) if at != number and project.needs & other.provides
        )
        sorter.add(number, *providers)
    try:
        return [projects[number] for number in sorter.static_order()]
    except CycleError:
        return projects


def _cmake_libraries(
    repository: Repository, instructions: Instructions, projects: list[LocalProject]
) -> Iterator[Component]:
    """CMake projects whose library a setup.py links, or that are torch extensions themselves."""
    lists = repository.named(re.compile(r"CMakeLists\.txt"))
    taken = [project.folder for project in projects if project.runs_cmake]
    linking = "\n".join(project.details.scripts.python for project in projects if not project.runs_cmake)
    commands = {
        command.folder: command for command in reversed(instructions.builds) if command.method == "cmake"
    }
    for folder in map(folder_of, lists):
        title = _CMAKE_PROJECT.search(repository.text(below(folder, "CMakeLists.txt")))
        command = commands.get(folder)
        is_secondary = is_in("examples", folder) or is_in("copies", folder)
        if not (title or command) or is_secondary or any(contains(other, folder) for other in taken):
            continue
        text = "\n".join(repository.text(path) for path in lists if contains(folder, path))
        names = _CMAKE_LIBRARY.findall(text.replace("${PROJECT_NAME}", title[1] if title else ""))
        linked = [name for name in dict.fromkeys(names) if _links(linking, name)]
        is_instructed = bool(command and command.from_top)
        is_loaded = any(
            f"lib{name}.so" in code for name in names for code in repository.python_files.values()
        )
        # Beside a setup.py, a CMakeLists.txt is usually for the C++ API.
        has_setup = any(project.folder == folder and project.builds_extensions for project in projects)
        is_extension = _CMAKE_TORCH.search(text) and names and not has_setup and (is_instructed or is_loaded)
        if linked or is_extension or (is_instructed and is_loaded):
            taken.append(folder)
            yield Component(
                path=folder,
                method="cmake",
                name=title[1] if title else None,
                instructed_by=command.place if command else None,
                build_folder=command.build_folder if command else below(folder, "build"),
                cmake_targets=tuple(linked),
            )


def _links(script: str, library: str) -> bool:
    name = re.escape(library)
    in_list = rf"""libraries\w*\s*(\+?=|\.append|\.extend)\s*[\[(][^\])]*["']{name}["']"""
    return bool(re.search(rf"""{in_list}|\blib{name}(\.so|\.a|["'])|["']-l{name}["']""", script))


def _compile_scripts(
    repository: Repository, instructions: Instructions, projects: list[LocalProject]
) -> Iterator[Component]:
    """Shell scripts that call the compiler themselves."""
    for path in dict.fromkeys(
        (*repository.named(pattern("files", "build_scripts")), *sorted(instructions.scripts))
    ):
        folder, text = folder_of(path), repository.text(path).replace("\\\n", " ")
        is_secondary = any(is_in(kind, folder) for kind in ("examples", "vendored", "copies"))
        has_setup = any(project.folder == folder and project.builds_extensions for project in projects)
        if not path.endswith(".sh") or has_setup or (is_secondary and path not in instructions.scripts):
            continue
        # A script that installs things as well does more than `setup` could take back.
        if _COMPILER_CALL.search(text) and not re.search(
            r"tensorflow|\b(sudo|apt(-get)?|conda|pip3?) ", text
        ):
            yield Component(path=folder, method="script", script=posixpath.basename(path), instructed_by=path)


def _compiled_at_first_use(repository: Repository, projects: list[Component]) -> Iterator[Component]:
    """A project that builds its extension often has a `load` too, as a fallback."""
    built = [project.path for project in projects if project.compiles]
    folders: dict[str, str] = {}
    for path, text in repository.python_files.items():
        is_fallback = any(contains(folder, path) for folder in built)
        if "cpp_extension" in text and _JIT_LOAD.search(text) and not is_fallback:
            folders.setdefault(folder_of(path), path)
    for folder, path in folders.items():
        if not is_in("vendored", folder) or repository.imported_packages & set(folder.lower().split("/")):
            yield Component(path=folder, method="first-use", instructed_by=path)


def _for_old_torch(repository: Repository) -> Iterator[LeftOut]:
    for path, text in repository.python_files.items():
        if "torch.utils.ffi" in text and "create_extension(" in text:
            yield LeftOut(path, "it uses torch.utils.ffi, which was removed in torch 1.0")

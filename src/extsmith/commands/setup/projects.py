"""The Python projects in a repository, and what its instructions and imports say about each."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from packaging.utils import canonicalize_name

from extsmith.commands.setup.instructions import BuildCommand, Instructions
from extsmith.commands.setup.repository import Repository, below, contains, folder_of, is_in, pattern
from extsmith.fetch.requirements import RequirementLine
from extsmith.model.errors import UsageError
from extsmith.model.setup import Component, Method
from extsmith.model.source_scan import Recipe
from extsmith.project.reader import Project, read_project
from extsmith.project.recipes import read_recipe
from extsmith.project.setup.state import ANY_BUILD
from extsmith.project.tree import FolderTree

_BUILDS_EXTENSIONS = re.compile(
    r"ext[_-]modules|Extension\(|cythonize|scikit[_-]build|skbuild|mesonpy|hooks\.custom"
)
_RUNS_A_BUILD = re.compile(r"""build_ext|\bnvcc\b|["'](c?make|ninja)["' ]|\b(make|build|compile)\.sh""")
_EXTENSION_NAME = re.compile(r"""Extension\(\s*(?:name\s*=\s*)?["']([\w.]+)["']""")


@dataclass(frozen=True)
class Listing:
    """A folder's entry in a requirements file, or on the command line."""

    origin: str
    method: Method | None = None
    extras: tuple[str, ...] = ()


@dataclass
class LocalProject:
    repository: Repository
    folder: str
    script: str
    commands: list[BuildCommand]
    listing: Listing | None

    @cached_property
    def details(self) -> Project:
        try:
            return read_project(self.repository.locate(self.folder), with_includes=False)
        except UsageError as error:
            raise UsageError(f"{below(self.folder, 'pyproject.toml')}: {error}") from None

    @cached_property
    def _script_text(self) -> str:
        """The build scripts, without reading the project's sources."""
        return "\n".join(
            self.repository.text(below(self.folder, name)) for name in (self.script, "pyproject.toml")
        )

    @cached_property
    def _recipe(self) -> Recipe:
        return read_recipe(FolderTree(self.repository.locate(self.folder)), "", ANY_BUILD)

    @cached_property
    def builds_extensions(self) -> bool:
        script = self.details.scripts.python
        return self.names_extensions or bool(
            _BUILDS_EXTENSIONS.search(script) or _RUNS_A_BUILD.search(script)
        )

    @property
    def names_extensions(self) -> bool:
        """Like `builds_extensions`, but quick: it does not follow the script's imports."""
        return bool(_BUILDS_EXTENSIONS.search(self._script_text))

    @property
    def runs_cmake(self) -> bool:
        script = f"{self.details.backend} {self.details.scripts.python}"
        return bool(
            self.details.needs.build_tools and re.search(r"subprocess|os\.system|spawn|sk.*build", script)
        )

    @property
    def is_named(self) -> bool:
        return bool(self.listing) or any(command.from_top for command in self.commands)

    @property
    def is_wanted(self) -> bool:
        """A pyproject.toml may hold only the settings of tools, or only a list of dependencies."""
        is_package = re.search(r"\bsetup\(|^\[build-system\]", self._script_text, re.MULTILINE)
        return self.is_named or bool(is_package and (self.folder == "." or self.builds_extensions))

    @property
    def is_third_party(self) -> bool:
        """In a vendored folder, or somewhere inside a submodule. A submodule itself was added to be used."""
        parts = self.folder.split("/")
        folders = (
            ["/".join(parts[:count]) for count in range(1, len(parts) + 1)] if self.folder != "." else []
        )
        submodules = [folder for folder in folders if (self.repository.locate(folder) / ".git").exists()]
        if submodules == [self.folder] and self.details.is_extension:
            return False
        return bool(submodules) or is_in("vendored", self.folder)

    @cached_property
    def modules(self) -> set[str]:
        """The dotted names of its extension modules."""
        return {*self._recipe.extensions, *_EXTENSION_NAME.findall(self._script_text)} - {"an extension"}

    @cached_property
    def sources(self) -> set[str]:
        return (
            set() if self._recipe.guessed else {below(self.folder, unit.path) for unit in self._recipe.units}
        )

    @property
    def key(self) -> str:
        """Two projects with one key cannot be installed together."""
        stated = re.search(r"""\bsetup\([^(]*?\bname\s*=\s*["']([\w.-]+)""", self._script_text)
        return canonicalize_name(self.details.name or (stated[1] if stated else "")) or self.folder

    @property
    def provides(self) -> set[str]:
        return {canonicalize_name(name.partition(".")[0]) for name in self.modules} | {self.key}

    @property
    def needs(self) -> set[str]:
        lines = (*self.details.build_requirements, *self.details.dependencies, *self.details.scripts.imports)
        return {RequirementLine(line).name for line in lines}

    @property
    def is_imported(self) -> bool:
        """Whether code outside it imports it, by its name or by its path."""
        path, provides = ".".join(self.folder.split("/")[-2:]), self.provides
        return any(
            canonicalize_name(name.partition(".")[0]) in provides or f".{path}." in f".{name}."
            for file, names in self.repository.imports_in_use.items()
            if not contains(self.folder, file)
            for name in names
        )

    @property
    def _is_imported_from_its_folder(self) -> bool:
        """Such code does not find an installed copy."""
        for module in self.modules:
            in_tree = below(self.folder, module.replace(".", "/"))
            by_path = f".{posixpath.basename(self.folder)}.{module}."
            for file, names in self.repository.imports.items():
                for name in names:
                    dots = len(name) - len(name.lstrip("."))
                    path = (
                        below(folder_of(file), "../" * (dots - 1) + name[dots:].replace(".", "/"))
                        if dots
                        else ""
                    )
                    # Inside a package that is installed with the module, a relative import works anyway.
                    is_packaged = "." in module and contains(
                        below(self.folder, module.partition(".")[0]), file
                    )
                    if contains(in_tree, path) and not is_packaged:
                        return True
                    if by_path in f".{name}." and not name.startswith(module):
                        return True
        return False

    @cached_property
    def method(self) -> Method:
        if self.listing and self.listing.method:
            return self.listing.method
        if stated := {command.method for command in self.commands}:
            return stated.pop() if len(stated) == 1 else "editable"  # which does what each of the others does
        has_name = self.details.name or re.search(r"\bsetup\((.|\n)*(\bname\s*=|\*\*)", self._script_text)
        if not has_name and self.builds_extensions:
            return "in-place"
        # Scripts in the root would import the source folder, and not an installed copy.
        return "editable" if self.folder == "." or self._is_imported_from_its_folder else "install"

    def component(self) -> Component:
        """A switch or variable is used only if every command has it, since the others are alternatives."""
        commands = self.commands
        switches = frozenset.intersection(*(command.switches for command in commands)) if commands else ()
        variables = frozenset.intersection(*(command.variables for command in commands)) if commands else ()
        origins = [self.listing.origin] if self.listing else [command.place for command in commands]
        return Component(
            path=self.folder,
            method=self.method,
            name=self.details.name,
            compiles=self.builds_extensions,
            instructed_by=next(iter(origins), None),
            script=None if self.script == "setup.py" else self.script,
            config_settings=tuple(
                ("--build-option", switch)
                for switch in sorted(switches)
                if switch.partition("=")[0] in self._recipe.options
            ),
            variables=tuple(
                (name, value)
                for name, value in sorted(variables)
                if name in self.details.variables
                and not pattern("instructions", "tool_variables").fullmatch(name)
            ),
            extras=self.listing.extras if self.listing else (),
            requirements=tuple(mention.name for mention in self._recipe.requirements if mention.sure),
            generated_files=frozenset(below(self.folder, path) for path in self._recipe.written),
        )


def projects_in(
    repository: Repository, instructions: Instructions, listings: Mapping[str, Listing]
) -> list[LocalProject]:
    """Shallowest first."""
    scripts = {folder_of(path): "setup.py" for path in repository.named(re.compile(r"setup\.py"))}
    instructed = [below(command.folder, command.script) for command in instructions.builds]
    for path in (*instructed, *repository.named(pattern("files", "setup_scripts"))):
        text = repository.text(path)
        if re.search(r"\bsetup\(", text) and _BUILDS_EXTENSIONS.search(text):
            scripts.setdefault(folder_of(path), posixpath.basename(path))
    for folder in (*map(folder_of, repository.named(re.compile(r"pyproject\.toml"))), *listings):
        scripts.setdefault(folder, "setup.py")
    return [
        LocalProject(
            repository,
            folder,
            script,
            [
                c
                for c in instructions.builds
                if (c.folder, c.script) == (folder, script) and c.method != "cmake"
            ],
            listings.get(folder),
        )
        for folder, script in sorted(
            scripts.items(), key=lambda item: (item[0] != ".", item[0].count("/"), item)
        )
        if folder in listings or not is_in("copies", folder)
    ]

"""The edits of pyproject.toml that let uv lock and keep an extension without building it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from extsmith.knowledge.files import parse_toml
from extsmith.model.errors import BlockedError, UsageError
from extsmith.model.setup import Component
from extsmith.project.pyproject import parse_pyproject
from extsmith.project.recipes import read_recipe
from extsmith.project.release import read_identity
from extsmith.project.scripts import text_of
from extsmith.project.setup.state import ANY_BUILD
from extsmith.project.tree import FolderTree
from extsmith.system.processes import ask


@dataclass(frozen=True)
class StatedMetadata:
    """Without it, uv would run setup.py to learn these, in an environment that has no torch."""

    name: str
    version: str
    requirements: tuple[str, ...]

    @classmethod
    def of(cls, name: str, version: str, lines: Iterable[str]) -> StatedMetadata:
        """The project, and not one of its extensions, decides the version of torch."""
        requirements = []
        for line in lines:
            with suppress(InvalidRequirement):
                wanted = Requirement(line)
                if "extra" not in str(wanted.marker):
                    requirements.append("torch" if canonicalize_name(wanted.name) == "torch" else str(wanted))
        return cls(canonicalize_name(name), version, tuple(sorted(set(requirements))))

    @classmethod
    def guessed(cls, name: str, project: Path) -> StatedMetadata | None:
        """None if uv can read all of it from the project's own pyproject.toml."""
        pyproject = parse_pyproject(text_of(project / "pyproject.toml"))
        if pyproject.get("project") and {"version", "dependencies"}.isdisjoint(
            pyproject.strings("project", "dynamic")
        ):
            return None
        mentions = read_recipe(FolderTree(project), "", ANY_BUILD).requirements
        versions = read_identity(project, project, name).versions
        return cls.of(
            name, versions[0] if versions else "0.0.0", (entry.name for entry in mentions if entry.sure)
        )

    @property
    def table(self) -> str:
        values = {"name": self.name, "version": self.version, "requires-dist": list(self.requirements)}
        lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items())
        return "[[tool.uv.dependency-metadata]]\n" + "".join(lines)


def with_metadata(text: str, added: Iterable[StatedMetadata]) -> str:
    for metadata in added:
        text += _with_newlines_of(text, "\n" * (not text.endswith("\n")) + f"\n{metadata.table}")
        try:
            parse_toml(text.removeprefix("\ufeff"))
        except ValueError:
            summary = f"{metadata.name} cannot be added to dependency-metadata in pyproject.toml, which is written inline"
            raise UsageError(summary, f"Add it yourself, with the version {metadata.version}") from None
    return text


def with_corrected(text: str, guessed: StatedMetadata, real: StatedMetadata) -> str:
    return text.replace(_with_newlines_of(text, guessed.table), _with_newlines_of(text, real.table))


def _with_newlines_of(text: str, addition: str) -> str:
    return addition.replace("\n", "\r\n") if "\r\n" in text else addition


def with_dependencies(text: str, components: Iterable[Component], uv: str, scratch: Path) -> str:
    """`uv sync` removes what the project does not depend on. uv makes the edit, in a copy of the file."""
    copy = scratch / "pyproject.toml"
    # `uv add` would also write the index that a variable names into the file.
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("UV_") or name == "UV_CACHE_DIR"
    }
    for component in components:
        (scratch / component.path).mkdir(parents=True, exist_ok=True)
        copy.write_bytes(text.encode())
        options = [
            "--frozen",
            "--offline",
            "--no-workspace",
            *["--editable"] * (component.method == "editable"),
        ]
        added = ask(
            [uv, "add", *options, f"{component.name} @ ./{component.path}"],
            variables=variables,
            cwd=scratch,
            timeout=60,
        )
        if not added.ok:
            raise BlockedError("packaging-tool-problem", f"uv cannot add {component.path}: {added.complaint}")
        text = copy.read_bytes().decode()
    return text

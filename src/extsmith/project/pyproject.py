"""Parses pyproject.toml."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from extsmith.knowledge.files import parse_toml
from extsmith.model.errors import UsageError


def value_at(table: Any, *keys: str) -> Any:
    """None if a key is missing, or a value on the way is not a table."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


@dataclass(frozen=True)
class Pyproject:
    """The defaults are pip's for a project without the file."""

    text: str = ""
    document: dict[str, Any] = field(default_factory=dict)

    @property
    def backend(self) -> str:
        return str(self.get("build-system", "build-backend") or "setuptools.build_meta:__legacy__")

    @property
    def build_requirements(self) -> tuple[str, ...]:
        is_stated = self.get("build-system", "requires") is not None
        return self.strings("build-system", "requires") if is_stated else ("setuptools>=40.8",)

    def get(self, *keys: str) -> Any:
        return value_at(self.document, *keys)

    def strings(self, *keys: str) -> tuple[str, ...]:
        items = self.get(*keys)
        return tuple(item for item in items if isinstance(item, str)) if isinstance(items, list) else ()


def parse_pyproject(text: str) -> Pyproject:
    try:
        document = parse_toml(text)
    except ValueError as error:
        raise UsageError(f"the project's pyproject.toml is not valid: {error}") from None
    for name, key in (("build-system", "requires"), ("project", "dependencies")):
        table = document.get(name, {})
        entries = table.get(key, []) if isinstance(table, dict) else None
        if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
            raise UsageError(
                "the project's pyproject.toml does not list its requirements as lists of strings"
            )
    return Pyproject(text, document)

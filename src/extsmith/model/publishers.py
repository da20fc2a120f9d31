"""Who publishes ready-made wheels, and what they have. docs/reference/publishers.md describes each field."""

from __future__ import annotations

from dataclasses import dataclass

from extsmith.model.environment import Environment


@dataclass(frozen=True, kw_only=True)
class Publisher:
    name: str
    packages: tuple[str, ...]  # canonical names
    kind: str  # "index", "links", "template" or "page"
    urls: tuple[str, ...]  # with placeholders
    third_party: bool = False
    # What it is known to cover. An empty field stands for everything.
    torch: str = ""  # a PEP 440 specifier
    python: str = ""
    compute: tuple[str, ...] = ()  # "cpu", "cu12", "cu128", "rocm7.1"
    platforms: tuple[str, ...] = ()  # "linux_x86_64", "win_amd64"
    source: str = ""


@dataclass(frozen=True, kw_only=True)
class FoundWheel:
    version: str
    url: str
    publisher: str | None  # None for a wheel on the package index
    torch: str | None  # the torch to install first. None for the installed one
    names_torch: bool  # whether its name or requirements say which torch it is for
    commands: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class PackageWheels:
    name: str
    version: str | None  # the one that pip would take. None if the index lacks the package
    wheels: tuple[FoundWheel, ...]


@dataclass(frozen=True, kw_only=True)
class WheelsResult:
    machine: Environment
    packages: tuple[PackageWheels, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

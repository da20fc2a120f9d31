"""Third-party libraries, programs and Python modules that builds ask for."""

from __future__ import annotations

import re
from typing import NamedTuple

from extsmith.knowledge.files import table


class SystemLibrary(NamedTuple):
    name: str
    headers: str
    links: str = ""
    apt: str = ""
    conda: str = ""
    brew: str = ""
    vendored: bool = False  # projects usually include a copy in their source tree


def libraries() -> list[SystemLibrary]:
    return [SystemLibrary(**row) for row in table("libraries")["library"]]


def _starts(name: str, prefixes: str) -> bool:
    return name.lower().startswith(tuple(prefixes.lower().split()))


def library_with_header(header: str) -> SystemLibrary | None:
    return next((library for library in libraries() if _starts(header, library.headers)), None)


def library_named(name: str) -> SystemLibrary | None:
    """By the name given to the linker or to CMake's find_package."""
    for library in libraries():
        names = f"{library.name} {library.links}".lower().split()
        if any(re.fullmatch(rf"(lib)?{re.escape(known)}([-_.\d].*)?", name.lower()) for known in names):
            return library
    return None


def belongs(name: str, family: str) -> bool:
    """Whether a header, library, program or name matches a pattern under [families] in libraries.toml."""
    return re.fullmatch(table("libraries")["families"][family], name, re.VERBOSE) is not None


def distribution_of(module: str) -> tuple[str, bool] | None:
    """The requirement that provides a module, and whether it is a packaging tool."""
    modules = table("libraries")["modules"]
    for kind in ("packaging", "other"):
        if module in modules[kind]:
            return modules[kind][module], kind == "packaging"
    return (module.replace("_", "-"), False) if module in modules["same_name"].split() else None


def python_that_removed(name: str) -> str | None:
    """For a module of the standard library or a name of the C API."""
    return next(
        (release for release, names in table("libraries")["python_removed"].items() if name in names.split()),
        None,
    )


def python_that_added(name: str) -> str | None:
    return next(
        (release for release, names in table("libraries")["python_added"].items() if name in names.split()),
        None,
    )

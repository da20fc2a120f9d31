"""Reads a source tree's project name, version and repository from its metadata."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from packaging.version import InvalidVersion, Version

from extsmith.project.scripts import text_of

_METADATA_FILES = ("PKG-INFO", "pyproject.toml", "setup.cfg", "setup.py")
_NUMBER = r"v?(\d+(?:\.\d+)*(?:[.-]?(?:a|b|rc|post|dev)\d*)*)"
_VERSION = re.compile(
    rf"""(?:^|[(,])\s*_*(?:base_|package_)?version_*\s*(?:: *str *)?[:=]\s*["']?{_NUMBER}\b""", re.I | re.M
)
_QUOTED_NAME = r"""["']([A-Za-z][\w.-]*)["']"""
_NAME = re.compile(
    rf"""(?:^|[(,{{])\s*(?:_*(?:package_?|project_?)?name_*\s*=|["']name["']\s*:)\s*{_QUOTED_NAME}""",
    re.I | re.M,
)
_ADDRESS = re.compile(
    r"""^[ \t]*(?:Project-URL: *[\w ]+,|["']?(?:home-?page|(?:download[_-])?url|repository|source(?: code)?|github)"""
    r"""["']? *[:=])\s*["']?(?:git\+)?((?:https?|file)://[^\s"'#?]+)""",
    re.IGNORECASE | re.MULTILINE,
)
_HOSTED_REPOSITORY = re.compile(
    r"https?://(?:www\.)?(?:github|gitlab|gitee|bitbucket|codeberg)\.[\w.]+/[\w.-]+/[\w.-]+"
)
_MAX_GUESSES = 3


@dataclass(frozen=True)
class ReleaseIdentity:
    """Guesses, the most likely first. Anything fetched with them must be compared with the tree."""

    names: tuple[str, ...]
    versions: tuple[str, ...]
    repositories: tuple[str, ...]


def _metadata(project: Path) -> list[str]:
    release, *others = (text_of(project / file) for file in _METADATA_FILES)
    return [release.partition("\n\n")[0], *others]  # the README follows


def guessed_names(project: Path) -> list[str]:
    """For a setup.py that passes its name in a constant or a dictionary. The most likely is first."""
    script = text_of(project / "setup.py")
    constant = re.search(r"\bname\s*=\s*([A-Z_]+)\b", script)
    assigned = re.findall(rf"^{constant[1]}\s*=\s*{_QUOTED_NAME}", script, re.M) if constant else []
    return assigned + _NAME.findall(script)


def _versions(project: Path, package: str) -> Iterator[str]:
    """`package` is a pattern for the folders whose modules may state the version."""
    for text in _metadata(project):
        yield from _VERSION.findall(text)[:1]
    for pattern in ("[Vv][Ee][Rr][Ss][Ii][Oo][Nn]", "version.txt", "VERSION.txt", f"{package}/version"):
        for file in sorted(project.glob(pattern)):
            yield from re.findall(rf"\A\s*{_NUMBER}", text_of(file))
    for module, folder in product(("*version*.py", "__init__.py"), (package, f"src/{package}")):
        for file in sorted(project.glob(f"{folder}/{module}")):
            yield from _VERSION.findall(text_of(file))[:1]


def stated_version(project: Path, name: str) -> str | None:
    """Reads only the package of that name, since another folder may hold someone else's code."""
    package = re.sub(r"\W", "_", name.lower())
    return next(filter(_is_version, _versions(project, package)), None)


def _is_version(text: str) -> bool:
    try:
        return bool(Version(text))
    except InvalidVersion:
        return False


def repository_at(url: str) -> str | None:
    """The repository that a home page or the address of an archive belongs to."""
    found = _HOSTED_REPOSITORY.match(url)
    return found[0] if found else url if url.rstrip("/").endswith(".git") else None


def read_identity(project: Path, top: Path, name: str | None) -> ReleaseIdentity:
    names = [name] if name else guessed_names(project)
    versions = filter(_is_version, [*_versions(project, "*"), *re.findall(rf"-{_NUMBER}$", top.name)])
    addresses = (repository_at(url) for text in _metadata(project) for url in _ADDRESS.findall(text))
    return ReleaseIdentity(
        *(tuple(dict.fromkeys(filter(None, found)))[:_MAX_GUESSES] for found in (names, versions, addresses))
    )

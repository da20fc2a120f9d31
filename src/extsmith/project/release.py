"""Reads a source tree's project name, version and repository from its metadata."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from extsmith.project.scripts import text_of

_METADATA_FILES = ("PKG-INFO", "pyproject.toml", "setup.cfg", "setup.py")
_NUMBER = r"v?(\d+(?:\.\d+)*(?:[.-]?(?:a|b|rc|post|dev)\d*)*)"
_VERSION = re.compile(
    rf"""(?:^|[(,])\s*_*(?:base_|package_)?version_*\s*(?:: *str *)?[:=]\s*["']?{_NUMBER}\b""", re.I | re.M
)
_NAME = re.compile(
    r"""(?:^|[(,])\s*_*(?:package_?|project_?)?name_*\s*=\s*["']([A-Za-z][\w.-]*)["']""", re.I | re.M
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


def _versions(project: Path, top: Path, texts: list[str]) -> Iterator[str]:
    for text in texts:
        yield from _VERSION.findall(text)[:1]
    for pattern in ("[Vv][Ee][Rr][Ss][Ii][Oo][Nn]", "version.txt", "VERSION.txt"):
        for file in sorted(project.glob(pattern)):
            yield from re.findall(rf"\A\s*{_NUMBER}", text_of(file))
    for pattern in ("*/*version*.py", "src/*/*version*.py", "*/__init__.py", "src/*/__init__.py"):
        for file in sorted(project.glob(pattern)):
            yield from _VERSION.findall(text_of(file))[:1]
    yield from re.findall(rf"-{_NUMBER}$", top.name)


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
    texts = [text_of(project / file) for file in _METADATA_FILES]
    texts[0] = texts[0].partition("\n\n")[0]  # the README follows
    names = [name] if name else _NAME.findall(texts[-1])
    versions = filter(_is_version, _versions(project, top, texts))
    addresses = (repository_at(url) for text in texts for url in _ADDRESS.findall(text))
    return ReleaseIdentity(
        *(tuple(dict.fromkeys(filter(None, found)))[:_MAX_GUESSES] for found in (names, versions, addresses))
    )

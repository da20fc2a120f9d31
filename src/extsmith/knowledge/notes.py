"""Parses a file of project notes. Users write these too, so every value is checked."""

from __future__ import annotations

import re
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version as Release

from extsmith.knowledge.fields import (
    list_of,
    matching,
    named_in_errors,
    one_of,
    parsed_by,
    read_amount,
    read_fields,
    read_flag,
    read_name,
    read_table,
    read_text,
)
from extsmith.knowledge.files import DATA, parse_toml
from extsmith.knowledge.publishers import read_publisher
from extsmith.model.arch import Arch
from extsmith.model.notes import HiddenError, Note, Notes, ProgramNote, Repository, SupportedGpus, Switch
from extsmith.model.version import Version, version

NOTES_FORMAT = 1
_BUILD_TOOLS = ("cmake", "make", "ninja")
_BOUNDED_TOOLS = ("gcc", "clang", "cuda", "cmake")
_SYSTEMS = ("linux", "windows", "macos")
_VERIFIED = ("read", "planned", "cpu", "gpu")


_variable = matching(r"[A-Za-z_]\w*", "the name of a variable")
_number = matching(r"\d{1,9}(\.\d{1,9})*", 'a version such as "3.18"')


def _bounds(value: object) -> tuple[tuple[str, Version], ...]:
    return tuple((one_of(_BOUNDED_TOOLS)(tool), version(_number(n))) for tool, n in read_table(value).items())


def _variables(value: object) -> tuple[tuple[str, str], ...]:
    return tuple((_variable(name), read_text(text)) for name, text in read_table(value).items())


_versions = parsed_by(SpecifierSet, 'a range such as ">=1.2,<2"')
_pattern = parsed_by(re.compile, "a regular expression")


def _cache_pattern(value: object) -> str:
    """Files that match may be removed, so it must name a folder of the project's own."""
    parts = PurePosixPath(read_text(value)).parts
    if len(parts) < 3 or parts[0] not in ("~", "/") or ".." in parts or not re.match(r"[\w.]", parts[-2]):
        raise ValueError(f'{value!r} is not a pattern in a named folder, such as "~/.cache/name/build-*"')
    return str(value)


_TOOLS = {"tools": list_of(one_of(_BUILD_TOOLS)), "programs": list_of(read_name)}
_SWITCH = {
    "variable": _variable,
    "option": matching(r"--?[\w-]+", 'an option such as "--cuda_ext"'),
    "library": matching(r"[\w*?.+-]+", "a pattern for a library's name"),
    "gpu": read_flag,
    **_TOOLS,
}


def _switch(value: object) -> Switch:
    switch = Switch(**read_fields(value, _SWITCH))
    if not switch.variable and not switch.option:
        raise ValueError("an entry has neither a variable nor an option")
    return switch


def _gpu(value: object) -> Arch:
    if not (arch := Arch.parse(read_text(value))):
        raise ValueError(f'{value!r} is not a GPU architecture such as "8.0"')
    return Arch(*arch.capability)


def _gpus(value: object) -> SupportedGpus:
    if isinstance(value, str) and value.startswith(">="):
        return SupportedGpus((_gpu(value[2:].strip()),), and_later=True)
    if not isinstance(value, list) or not value:
        raise ValueError(f'{value!r} is neither a lower bound such as ">=8.0" nor a list of architectures')
    return SupportedGpus(tuple(sorted(map(_gpu, value))))


def _releases(value: object) -> tuple[tuple[str, str], ...]:
    release, revision = parsed_by(Release, "a version"), matching(r"\w[\w./+-]*", "a tag or commit")
    pairs = [(release(key), revision(entry)) for key, entry in read_table(value).items()]
    if not pairs:
        raise ValueError("the table is empty")
    return tuple(sorted(pairs, key=lambda pair: Release(pair[0]), reverse=True))


_REPOSITORY = {
    "url": matching(r"(https?|ssh|git|file)://[^\s#]+", "the URL of a git repository"),
    "releases": _releases,
    "subdirectory": matching(r"\w[\w./-]*", "a folder in the repository"),
    "pypi_versions": _versions,
    "pypi_project": read_text,
}
_HIDDEN_ERROR = {"message": _pattern, "reveal": read_text}
_PROJECT = {
    "name": read_name,
    "versions": _versions,
    **dict.fromkeys(("source", "self_test", "kernel_test", "alternative"), read_text),
    "verified": one_of(_VERIFIED),
    "repository": lambda value: Repository(**read_fields(value, _REPOSITORY, "url", "releases")),
    "systems": list_of(one_of(_SYSTEMS)),
    "gpus": _gpus,
    **dict.fromkeys(("arch_variable", "force_build_variable"), _variable),
    "arch_example": matching(r"8\.0[ ,;]8\.6|80[ ,;]86", 'a spelling of 8.0 and 8.6, such as "80;86"'),
    **dict.fromkeys(("imports", "libraries"), list_of(matching(r"[\w*.]+", "the name of a module"))),
    "hidden_errors": list_of(lambda value: HiddenError(**read_fields(value, _HIDDEN_ERROR, *_HIDDEN_ERROR))),
    **dict.fromkeys(("first_use", "kernels_on_request", "any_toolkit"), read_flag),
    **dict.fromkeys(("job_memory_gb", "cpu_seconds", "longest_file_seconds"), read_amount),
    **dict.fromkeys(("at_least", "at_most"), _bounds),
    **dict.fromkeys(("cache_builds", "cache_modules"), list_of(_cache_pattern)),
    **_TOOLS,
    **dict.fromkeys(("variables", "gpu_variables", "kernels_off"), _variables),
    "skipped": _pattern,
    "requires": list_of(parsed_by(Requirement, 'a requirement such as "numpy<2"')),
    "switches": list_of(_switch),
}
_PROGRAM = {
    "name": read_name,
    "package": matching(r"[a-z0-9_][\w.+-]*( *[<>=!][\w.*,<>=! ]+)?", 'a package such as "llvmdev<10"'),
    "places": list_of(read_text),
    "source": read_text,
}


def _project(value: object) -> Note:
    return Note(**read_fields(value, _PROJECT, "name"))


def _program(value: object) -> ProgramNote:
    fields = read_fields(value, _PROGRAM, "name")
    fields.pop("source", None)
    return ProgramNote(**fields)


def _toml(text: str) -> dict[str, Any]:
    """An error quotes its line, since the cause may be a character that looks like a space."""
    try:
        return parse_toml(text)
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = f": {text.split(chr(10))[int(place[1]) - 1][:100]!r}" if place else ""
        raise ValueError(f"{error}{line}") from None


def parse_notes(text: str) -> Notes:
    """Raises ValueError, with the location of the error."""
    document = _toml(text)
    if str(stated := document.pop("format", NOTES_FORMAT)) != str(NOTES_FORMAT):
        raise ValueError(f"it is in format {stated!r}, and this release reads format {NOTES_FORMAT}")
    for key in ("project", "program", "publisher"):
        if isinstance(document.get(key), dict):
            raise ValueError(f"start each entry with [[{key}]], in double brackets")
    readers = {"project": _project, "program": _program, "publisher": read_publisher}
    fields = read_fields(document, {key: list_of(named_in_errors(read)) for key, read in readers.items()})
    return Notes(fields.get("project", ()), fields.get("program", ()), fields.get("publisher", ()))


@cache
def included_notes() -> Notes:
    """The catalogue, and the other notes that come with extsmith."""
    files = [*sorted((DATA / "catalogue").glob("*.toml")), DATA / "notes.toml"]
    return sum((parse_notes(file.read_text(encoding="utf-8")) for file in files), Notes())

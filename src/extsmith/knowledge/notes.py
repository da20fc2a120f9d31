"""Parses a file of project notes. Users write these too, so every value is checked."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version as Release

from extsmith.knowledge.files import parse_toml
from extsmith.model.arch import Arch
from extsmith.model.notes import HiddenError, Note, Notes, ProgramNote, Repository, SupportedGpus, Switch
from extsmith.model.version import Version, version

NOTES_FORMAT = 1
_BUILD_TOOLS = ("cmake", "make", "ninja")
_BOUNDED_TOOLS = ("gcc", "clang", "cuda", "cmake")
_SYSTEMS = ("linux", "windows", "macos")
_VERIFIED = ("read", "planned", "cpu", "gpu")
_Reader = Callable[[Any], Any]


def _text(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError(f"{value!r} is not a text in quotes")
    return value


def _matching(pattern: str, what: str) -> _Reader:
    def read(value: object) -> str:
        if not re.fullmatch(pattern, _text(value), re.ASCII):
            raise ValueError(f"{value!r} is not {what}")
        return str(value)

    return read


def _one_of(words: tuple[str, ...]) -> _Reader:
    return _matching("|".join(words), f"one of {', '.join(words)}")


_name = _matching(r"[A-Za-z0-9][\w.+-]*", "a plain name")
_variable = _matching(r"[A-Za-z_]\w*", "the name of a variable")
_number = _matching(r"\d{1,9}(\.\d{1,9})*", 'a version such as "3.18"')


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{value!r} is neither true nor false")
    return value


def _amount(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 < value < 1e9:
        raise ValueError(f"{value!r} is not a positive number")
    return float(value)


def _list_of(read: _Reader) -> _Reader:
    def read_all(value: object) -> tuple[Any, ...]:
        if not isinstance(value, list):
            raise ValueError("it must be a list, in [ ]")
        return tuple(map(read, value))

    return read_all


def _table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{value!r} is not a table")
    return value


def _bounds(value: object) -> tuple[tuple[str, Version], ...]:
    return tuple((_one_of(_BOUNDED_TOOLS)(tool), version(_number(n))) for tool, n in _table(value).items())


def _variables(value: object) -> tuple[tuple[str, str], ...]:
    return tuple((_variable(name), _text(text)) for name, text in _table(value).items())


def _parsed_by(parse: Callable[[str], object], what: str) -> _Reader:
    def read(value: object) -> str:
        text = _text(value)
        try:
            parse(text)
        except (ValueError, re.error):
            raise ValueError(f"{value!r} is not {what}") from None
        return text

    return read


_versions = _parsed_by(SpecifierSet, 'a range such as ">=1.2,<2"')
_pattern = _parsed_by(re.compile, "a regular expression")


def _cache_pattern(value: object) -> str:
    """Files that match may be removed, so it must name a folder of the project's own."""
    parts = PurePosixPath(_text(value)).parts
    if len(parts) < 3 or parts[0] not in ("~", "/") or ".." in parts or not re.match(r"[\w.]", parts[-2]):
        raise ValueError(f'{value!r} is not a pattern in a named folder, such as "~/.cache/name/build-*"')
    return str(value)


def _fields(value: object, readers: Mapping[str, _Reader], *required: str) -> dict[str, Any]:
    fields = {}
    for written, entry in _table(value).items():
        key = written.replace("-", "_")
        if key not in readers:
            close = difflib.get_close_matches(key, readers, n=1)
            hint = f"did you mean {close[0]}?" if close else f"there are {', '.join(readers)}"
            raise ValueError(f"there is no key {written!r}; {hint}")
        try:
            fields[key] = readers[key](entry)
        except ValueError as error:
            raise ValueError(f"{written}: {error}") from None
    for key in required:
        if key not in fields:
            raise ValueError(f"an entry has no {key}")
    return fields


_TOOLS = {"tools": _list_of(_one_of(_BUILD_TOOLS)), "programs": _list_of(_name)}
_SWITCH = {
    "variable": _variable,
    "option": _matching(r"--?[\w-]+", 'an option such as "--cuda_ext"'),
    "library": _matching(r"[\w*?.+-]+", "a pattern for a library's name"),
    "gpu": _flag,
    **_TOOLS,
}


def _switch(value: object) -> Switch:
    switch = Switch(**_fields(value, _SWITCH))
    if not switch.variable and not switch.option:
        raise ValueError("an entry has neither a variable nor an option")
    return switch


def _gpu(value: object) -> Arch:
    if not (arch := Arch.parse(_text(value))):
        raise ValueError(f'{value!r} is not a GPU architecture such as "8.0"')
    return Arch(*arch.capability)


def _gpus(value: object) -> SupportedGpus:
    if isinstance(value, str) and value.startswith(">="):
        return SupportedGpus((_gpu(value[2:].strip()),), and_later=True)
    if not isinstance(value, list) or not value:
        raise ValueError(f'{value!r} is neither a lower bound such as ">=8.0" nor a list of architectures')
    return SupportedGpus(tuple(sorted(map(_gpu, value))))


def _releases(value: object) -> tuple[tuple[str, str], ...]:
    release, revision = _parsed_by(Release, "a version"), _matching(r"\w[\w./+-]*", "a tag or commit")
    pairs = [(release(key), revision(entry)) for key, entry in _table(value).items()]
    if not pairs:
        raise ValueError("the table is empty")
    return tuple(sorted(pairs, key=lambda pair: Release(pair[0]), reverse=True))


_REPOSITORY = {
    "url": _matching(r"(https?|ssh|git|file)://[^\s#]+", "the URL of a git repository"),
    "releases": _releases,
    "subdirectory": _matching(r"\w[\w./-]*", "a folder in the repository"),
    "pypi_versions": _versions,
    "pypi_project": _text,
}
_HIDDEN_ERROR = {"message": _pattern, "reveal": _text}
_PROJECT = {
    "name": _name,
    "versions": _versions,
    **dict.fromkeys(("source", "self_test", "kernel_test", "alternative"), _text),
    "verified": _one_of(_VERIFIED),
    "repository": lambda value: Repository(**_fields(value, _REPOSITORY, "url", "releases")),
    "systems": _list_of(_one_of(_SYSTEMS)),
    "gpus": _gpus,
    "arch_variable": _variable,
    "arch_example": _matching(r"8\.0[ ,;]8\.6|80[ ,;]86", 'a spelling of 8.0 and 8.6, such as "80;86"'),
    **dict.fromkeys(("imports", "libraries"), _list_of(_matching(r"[\w*.]+", "the name of a module"))),
    "hidden_errors": _list_of(lambda value: HiddenError(**_fields(value, _HIDDEN_ERROR, *_HIDDEN_ERROR))),
    **dict.fromkeys(("first_use", "kernels_on_request", "any_toolkit"), _flag),
    **dict.fromkeys(("job_memory_gb", "cpu_seconds", "longest_file_seconds"), _amount),
    **dict.fromkeys(("at_least", "at_most"), _bounds),
    **dict.fromkeys(("cache_builds", "cache_modules"), _list_of(_cache_pattern)),
    **_TOOLS,
    **dict.fromkeys(("variables", "gpu_variables", "kernels_off"), _variables),
    "skipped": _pattern,
    "requires": _list_of(_parsed_by(Requirement, 'a requirement such as "numpy<2"')),
    "switches": _list_of(_switch),
}
_PROGRAM = {
    "name": _name,
    "package": _matching(r"[a-z0-9_][\w.+-]*( *[<>=!][\w.*,<>=! ]+)?", 'a package such as "llvmdev<10"'),
    "places": _list_of(_text),
    "source": _text,
}


def _project(value: object) -> Note:
    try:
        return Note(**_fields(value, _PROJECT, "name"))
    except ValueError as error:
        name = _table(value).get("name")
        raise ValueError(f"{name}: {error}" if isinstance(name, str) else str(error)) from None


def _program(value: object) -> ProgramNote:
    fields = _fields(value, _PROGRAM, "name")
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
    from extsmith.knowledge.publishers import read_publisher  # which imports the readers above

    document = _toml(text)
    if str(stated := document.pop("format", NOTES_FORMAT)) != str(NOTES_FORMAT):
        raise ValueError(f"it is in format {stated!r}, and this release reads format {NOTES_FORMAT}")
    for key in ("project", "program", "publisher"):
        if isinstance(document.get(key), dict):
            raise ValueError(f"start each entry with [[{key}]], in double brackets")
    readers = {"project": _project, "program": _program, "publisher": read_publisher}
    fields = _fields(document, {key: _list_of(read) for key, read in readers.items()})
    return Notes(fields.get("project", ()), fields.get("program", ()), fields.get("publisher", ()))

"""The lock file: JSON, in a numbered format. A reader passes over keys that it does not know."""

from __future__ import annotations

import json
import re
import types
from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from extsmith.model.cause import Fix
from extsmith.model.errors import BlockedError, UsageError
from extsmith.system.files import write_json

LOCK_FORMAT = 1
_MAX_BYTES = 64 << 20
_ANEW = "Restore it, or remove it to record a new one"


def _like(pattern: str, **options: Any) -> Any:
    return field(metadata={"pattern": pattern}, **options)


_SHA256, _WORD = r"[0-9a-f]{64}", r"\w[\w.+!-]*"


@dataclass(frozen=True, kw_only=True)
class LockedArchive:
    file: str = _like(_WORD)
    subdir: str | None = _like(_WORD, default=None)  # of conda-forge; None for an archive of NVIDIA's
    sha256: str = _like(_SHA256)


@dataclass(frozen=True, kw_only=True)
class LockedDownload:
    """One download, as in knowledge/data/downloads.toml."""

    part: str = _like(_WORD)
    version: str = _like(r"[0-9.]*", default="")
    specs: tuple[str, ...] = ()
    archives: tuple[LockedArchive, ...]


@dataclass(frozen=True, kw_only=True)
class Tool:
    name: str = _like(_WORD)
    version: str = _like(r"([0-9]{1,9}(\.[0-9]{1,9})*)?")
    sha256: str | None = _like(_SHA256, default=None)  # of one that was the machine's own, not a download

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


@dataclass(frozen=True, kw_only=True)
class Tools:
    compiler: Tool
    gpu_compiler: Tool | None = None
    build_tools: tuple[Tool, ...] = ()
    downloads: tuple[LockedDownload, ...] = ()
    archs: tuple[str, ...] = ()
    standard: int | None = None  # that every file was given


@dataclass(frozen=True, kw_only=True)
class Origin:
    kind: str = _like("index|git|archive|folder")
    location: str = _like(r"[^\0]+")  # a name, a URL, or a path from the lock's folder
    subdirectory: str | None = None
    version: str | None = _like(_WORD, default=None)
    requested_revision: str | None = None
    commit: str | None = _like(r"[0-9a-f]{40}|[0-9a-f]{64}", default=None)
    sha256: str | None = _like(_SHA256, default=None)
    tree: str = _like(_SHA256)


@dataclass(frozen=True, kw_only=True)
class Patch:
    file: str = _like(r"(?!/|(.*/)?\.\.(/|$))[^\0]+")
    sha256: str | None = _like(_SHA256)  # afterwards; None for a file that is removed
    diff: tuple[str, ...]  # the lines of its unified hunks


@dataclass(frozen=True, kw_only=True)
class LockedPackage:
    name: str = _like(r"[^\x00-\x1f\x7f]+")
    source: Origin
    patches: tuple[Patch, ...] = ()
    tools: Tools | None = None
    build_requirements: tuple[str, ...] = ()
    config_settings: tuple[tuple[str, ...], ...] = ()  # a key alone where the value is not kept
    variables: Mapping[str, str] = field(default_factory=dict)
    variables_without_values: tuple[str, ...] = ()  # they held a path, or what may be a secret
    digests: tuple[str, ...] = ()  # of the values that are not kept


@dataclass(frozen=True, kw_only=True)
class LockedEnvironment:
    processor: str
    python: str
    torch: str
    cxx11_abi: bool | None = None


@dataclass(frozen=True, kw_only=True)
class LockFile:
    format: int = LOCK_FORMAT
    extsmith: str
    target: LockedEnvironment
    tools: Tools | None = None  # of `run`, `env` and the JIT
    packages: tuple[LockedPackage, ...] = ()


def _parsed(kind: Any, value: Any, where: str) -> Any:
    """Raises ValueError, with the place of what does not fit."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is types.UnionType:
        return None if value is None else _parsed(inner[0], value, where)
    expected = dict if is_dataclass(kind) or origin is Mapping else list if origin is tuple else kind
    fits = type(value) is expected  # so true is no number
    if not fits:
        wording = {dict: "an object", list: "a list", str: "a string", int: "a number", bool: "true or false"}
        raise ValueError(f"{where} is not {wording[expected]}")
    if origin is tuple:
        return tuple(_parsed(inner[0], each, f"{where}[{number}]") for number, each in enumerate(value))
    if origin is Mapping:
        return {key: _parsed(inner[1], each, f"{where}.{key}") for key, each in value.items()}
    return _record(kind, value, where) if expected is dict else value


def _record(kind: Any, given: dict[str, Any], where: str) -> Any:
    values, kinds = {}, get_type_hints(kind)
    for each in fields(kind):
        place = f"{where}.{each.name}".lstrip(".")
        if each.name in given:
            value = values[each.name] = _parsed(kinds[each.name], given[each.name], place)
            if isinstance(value, str) and not re.fullmatch(each.metadata.get("pattern", "(?s).*"), value):
                raise ValueError(f"{place} cannot be {value[:80]!r}")
        elif each.default is MISSING and each.default_factory is MISSING:
            raise ValueError(f"{place} is missing")
    return kind(**values)


def read_lock(path: Path) -> LockFile:
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        why = f"is over {_MAX_BYTES >> 20} MB" if path.is_file() else "is not a file"
        raise UsageError(f"the lock {path} {why}")
    content = path.read_bytes()
    try:
        document = json.loads(content)  # which reads a BOM and UTF-16 too
        if not isinstance(document, dict) or "format" not in document or "extsmith" not in document:
            raise UsageError(f"{path} is not one of extsmith's locks", "Give --lock a new file's name")
        if _parsed(int, document["format"], "format") != LOCK_FORMAT:
            summary = (
                f"the lock {path} is in format {document['format']!r}, and this release reads {LOCK_FORMAT}"
            )
            raise UsageError(summary, "Upgrade extsmith")
        lock: LockFile = _record(LockFile, document, "")
    except (ValueError, RecursionError) as error:
        why = "it has a merge conflict" if re.search(rb"(?m)^<{7} ", content) else str(error)
        raise not_valid(path, why if content.strip() else "it is empty") from None
    return lock


def not_valid(path: Path, why: str) -> UsageError:
    return UsageError(f"the lock {path} is not valid: {why}", _ANEW)


def write_lock(path: Path, lock: LockFile) -> None:
    write_json(path.resolve(), asdict(lock))


def cannot_repeat(path: Path, why: str, *fixes: Fix, evidence: tuple[str, ...] = ()) -> BlockedError:
    anew = Fix(f"Remove {path}, to record a new lock on this machine")
    return BlockedError(
        "lock-mismatch", f"{path.name} cannot be repeated: {why}", *fixes, anew, evidence=evidence
    )

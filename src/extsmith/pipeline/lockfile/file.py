"""The lock file: JSON, in a numbered format. Unknown keys are ignored."""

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
_RESTORE_HINT = "Restore it, or remove it to record a new one"


def _matching(pattern: str, **options: Any) -> Any:
    return field(metadata={"pattern": pattern}, **options)


_SHA256, _WORD = r"[0-9a-f]{64}", r"\w[\w.+!-]*"


@dataclass(frozen=True, kw_only=True)
class LockedArchive:
    file: str = _matching(_WORD)
    subdir: str | None = _matching(_WORD, default=None)  # of conda-forge; None for an archive of NVIDIA's
    sha256: str = _matching(_SHA256)


@dataclass(frozen=True, kw_only=True)
class LockedDownload:
    """One download, as in knowledge/data/downloads.toml."""

    part: str = _matching(_WORD)
    version: str = _matching(r"[0-9.]*", default="")
    specs: tuple[str, ...] = ()
    archives: tuple[LockedArchive, ...]


@dataclass(frozen=True, kw_only=True)
class Tool:
    name: str = _matching(_WORD)
    version: str = _matching(r"([0-9]{1,9}(\.[0-9]{1,9})*)?")
    sha256: str | None = _matching(
        _SHA256, default=None
    )  # set for a tool that was installed on the machine, not downloaded

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


@dataclass(frozen=True, kw_only=True)
class Tools:
    compiler: Tool
    gpu_compiler: Tool | None = None
    build_tools: tuple[Tool, ...] = ()
    downloads: tuple[LockedDownload, ...] = ()
    archs: tuple[str, ...] = ()
    standard: int | None = None  # the C++ standard that was forced on every file


@dataclass(frozen=True, kw_only=True)
class Origin:
    kind: str = _matching("index|git|archive|folder")
    location: str = _matching(r"[^\0]+")  # a name, a URL, or a path from the lock's folder
    subdirectory: str | None = None
    version: str | None = _matching(_WORD, default=None)
    requested_revision: str | None = None
    commit: str | None = _matching(r"[0-9a-f]{40}|[0-9a-f]{64}", default=None)
    sha256: str | None = _matching(_SHA256, default=None)
    tree: str = _matching(_SHA256)


@dataclass(frozen=True, kw_only=True)
class Patch:
    file: str = _matching(r"(?!/|(.*/)?\.\.(/|$))[^\0]+")
    sha256: str | None = _matching(_SHA256)  # of the patched file; None if the patch removes it
    diff: tuple[str, ...]  # the lines of its unified hunks


@dataclass(frozen=True, kw_only=True)
class LockedPackage:
    name: str = _matching(r"[^\x00-\x1f\x7f]+")
    source: Origin
    patches: tuple[Patch, ...] = ()
    tools: Tools | None = None
    build_requirements: tuple[str, ...] = ()
    config_settings: tuple[tuple[str, ...], ...] = ()  # only the key, if the value may be a secret
    variables: Mapping[str, str] = field(default_factory=dict)
    variables_without_values: tuple[str, ...] = ()  # their values were paths or possible secrets
    digests: tuple[str, ...] = ()  # of the values that are not stored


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
    """Converts a JSON value to the type `kind`. Raises ValueError with the location of a mismatch."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is types.UnionType:
        return None if value is None else _parsed(inner[0], value, where)
    expected = dict if is_dataclass(kind) or origin is Mapping else list if origin is tuple else kind
    has_type = type(value) is expected  # isinstance would accept true as a number
    if not has_type:
        wording = {dict: "an object", list: "a list", str: "a string", int: "a number", bool: "true or false"}
        raise ValueError(f"{where} is not {wording[expected]}")
    if origin is tuple:
        return tuple(_parsed(inner[0], item, f"{where}[{number}]") for number, item in enumerate(value))
    if origin is Mapping:
        return {key: _parsed(inner[1], item, f"{where}.{key}") for key, item in value.items()}
    return _parsed_dataclass(kind, value, where) if expected is dict else value


def _parsed_dataclass(kind: Any, given: dict[str, Any], where: str) -> Any:
    values, kinds = {}, get_type_hints(kind)
    for member in fields(kind):
        place = f"{where}.{member.name}".lstrip(".")
        if member.name in given:
            value = values[member.name] = _parsed(kinds[member.name], given[member.name], place)
            if isinstance(value, str) and not re.fullmatch(member.metadata.get("pattern", "(?s).*"), value):
                raise ValueError(f"{place} cannot be {value[:80]!r}")
        elif member.default is MISSING and member.default_factory is MISSING:
            raise ValueError(f"{place} is missing")
    return kind(**values)


def read_lock(path: Path) -> LockFile:
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        why = f"is over {_MAX_BYTES >> 20} MB" if path.is_file() else "is not a file"
        raise UsageError(f"the lock {path} {why}")
    content = path.read_bytes()
    try:
        document = json.loads(content)  # accepts a BOM and UTF-16 too
        if not isinstance(document, dict) or "format" not in document or "extsmith" not in document:
            raise UsageError(f"{path} is not one of extsmith's locks", "Give --lock a new file's name")
        if _parsed(int, document["format"], "format") != LOCK_FORMAT:
            summary = (
                f"the lock {path} is in format {document['format']!r}, and this release reads {LOCK_FORMAT}"
            )
            raise UsageError(summary, "Upgrade extsmith")
        lock: LockFile = _parsed_dataclass(LockFile, document, "")
    except (ValueError, RecursionError) as error:
        why = "it has a merge conflict" if re.search(rb"(?m)^<{7} ", content) else str(error)
        raise not_valid(path, why if content.strip() else "it is empty") from None
    return lock


def not_valid(path: Path, why: str) -> UsageError:
    return UsageError(f"the lock {path} is not valid: {why}", _RESTORE_HINT)


def write_lock(path: Path, lock: LockFile) -> None:
    write_json(path.resolve(), asdict(lock))


def cannot_repeat(path: Path, why: str, *fixes: Fix, evidence: tuple[str, ...] = ()) -> BlockedError:
    start_over = Fix(f"Remove {path}, to record a new lock on this machine")
    return BlockedError(
        "lock-mismatch", f"{path.name} cannot be repeated: {why}", *fixes, start_over, evidence=evidence
    )

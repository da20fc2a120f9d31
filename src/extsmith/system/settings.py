"""Settings: an option beats an EXTSMITH_* variable, which beats [tool.extsmith] in pyproject.toml."""

from __future__ import annotations

import difflib
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from extsmith.guest.cache_layout import FOLDER_VARIABLE, cache_place
from extsmith.knowledge.files import parse_toml
from extsmith.knowledge.targets import read_archs, read_gfx
from extsmith.model.arch import Arch
from extsmith.model.errors import UsageError
from extsmith.model.spec import without_credentials

CONFIG_FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Settings:
    cache_dir: Path
    python: str | None = None
    arch: tuple[Arch, ...] = ()
    gfx: tuple[str, ...] = ()  # the AMD targets among those given as `arch`
    arch_demanded: bool = False  # by extsmith's own setting, not by a variable that a Docker image exports
    jobs: int | None = None
    cpu_only: bool = False
    yes: bool = False
    dry_run: bool = False
    offline: bool = False
    strict: bool = False
    managed_tools: bool = False
    no_object_cache: bool = False
    plain: bool = False
    audit: bool = False
    rebuild: bool = False
    no_mend: bool = False
    fit: bool = False
    lock: str | None = None
    notes: str | None = None  # a file of the user's own project notes
    publishers: tuple[str, ...] = ()  # names, "makers", "all" or "none"
    cuda_mirror: str | None = None
    shared_cache: str | None = None
    workers: str | None = None
    # Which settings came from a pyproject.toml. It may be a stranger's, so it gets no credentials and adds no publisher.
    untrusted_addresses: tuple[str, ...] = ()
    json: bool = False
    verbose: bool = False
    quiet: bool = False
    variables: tuple[tuple[str, str | None], ...] = ()  # changes to os.environ for this build; None unsets

    @property
    def environ(self) -> dict[str, str]:
        """The environment variables of the build. Read these, not os.environ, for anything that a build sees."""
        merged = {**os.environ, **dict(self.variables)}
        return {name: value for name, value in merged.items() if value is not None}

    def with_variables(self, variables: Mapping[str, str | None]) -> Settings:
        return replace(self, variables=(*self.variables, *variables.items()))

    @property
    def named_gpus(self) -> tuple[Arch | str, ...]:
        """The GPUs that `arch` and `gfx` stand for. 9.0a+PTX is built for a 9.0."""
        return (*dict.fromkeys(Arch(*arch.capability) for arch in self.arch), *self.gfx)


def _jobs(value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", str(value).strip()) or int(str(value)) < 1:
        raise ValueError(f"{value!r} is not a number of jobs from 1 to 9999")
    return int(str(value))


def _mirror(value: object) -> str:
    text = str(value).strip()
    if "://" in text and not re.fullmatch(r"(https?://[^\s/?#]+|file://)[^\s?#]*", text):
        raise ValueError(
            f"{without_credentials(text)!r} is neither a folder nor the http or https address of one"
        )
    return text


def _publishers(value: object) -> tuple[str, ...]:
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    names = tuple(text.lower().replace(",", " ").split())
    if not names or ("none" in names and len(names) > 1):
        raise ValueError(f"{value!r} is neither none nor a list such as makers,astral")
    return names


def _switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError(f"{value!r} is neither true nor false")
    return word in ("1", "true", "yes", "on")


_DERIVED = ("cache_dir", "arch_demanded", "untrusted_addresses", "variables")
_TEXTS = ("python", "lock", "notes", "shared_cache", "workers")
_READERS: dict[str, Callable[[object], object]] = {
    **{name: _switch for name in Settings.__dataclass_fields__ if name not in _DERIVED},
    **dict.fromkeys(_TEXTS, str),
    "cuda_mirror": _mirror,
    "arch": read_archs,
    "gfx": read_gfx,
    "jobs": _jobs,
    "publishers": _publishers,
}
_CUSTOMARY_VARIABLES = {"arch": "TORCH_CUDA_ARCH_LIST", "gfx": "PYTORCH_ROCM_ARCH", "jobs": "MAX_JOBS"}


def _project_table() -> tuple[dict[str, Any], Path | None]:
    """The table of the nearest pyproject.toml, from the current folder upward, that has one."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        file = folder / "pyproject.toml"
        try:
            text = file.read_text(encoding="utf-8-sig", errors="replace")
        except OSError:
            continue
        if "extsmith" not in text:
            continue
        try:
            table = parse_toml(text).get("tool", {}).get("extsmith")
        except (ValueError, AttributeError) as error:
            raise UsageError(f"{file} is not valid: {error}", code="setting-malformed") from None
        if isinstance(table, dict):
            return _checked(table, file), file
    return {}, None


def _checked(table: dict[str, Any], file: Path) -> dict[str, Any]:
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if values.pop("format", CONFIG_FORMAT) != CONFIG_FORMAT:
        summary = f"[tool.extsmith] in {file} is not in format {CONFIG_FORMAT}, the one this release reads"
        raise UsageError(summary, "Upgrade extsmith", code="setting-malformed")
    known = _READERS.keys() - {"gfx"}
    for key in values.keys() - known:
        close = difflib.get_close_matches(key, known, n=1)
        hint = f"Did you mean {close[0].replace('_', '-')}?" if close else None
        raise UsageError(f"[tool.extsmith] in {file} has no setting {key!r}", hint, code="setting-malformed")
    if os.sep in str(values.get("python", "")) or str(values.get("python", "")).startswith("."):
        values["python"] = file.parent / os.path.expanduser(str(values["python"]))
    is_folder = "://" not in str(values.get("cuda_mirror", ""))
    for name in values.keys() & {"lock", "notes", *["cuda_mirror"] * is_folder}:
        values[name] = file.parent / os.path.expanduser(str(values[name]))
    return values


def cache_dir() -> Path:
    if sys.platform == "linux":
        return Path(cache_place().folder)
    import platformdirs

    moved = os.environ.get(FOLDER_VARIABLE)
    return Path(os.path.abspath(os.path.expanduser(moved or platformdirs.user_cache_dir("extsmith"))))


def load_settings(options: Mapping[str, object]) -> Settings:
    """`options` holds the command line's values, None for those not given."""
    table, file = _project_table()
    values: dict[str, Any] = {}
    for name, read in _READERS.items():
        variable, customary = f"EXTSMITH_{name.upper()}", _CUSTOMARY_VARIABLES.get(name, "")
        given_as = "arch" if name == "gfx" else name
        variables = (variable, f"EXTSMITH_{given_as.upper()}", customary)
        sources = (
            ("--" + given_as.replace("_", "-"), options.get(given_as)),
            *((each, os.environ.get(each) or None) for each in variables),
            (f"{given_as} in {file}", table.get(given_as)),
        )
        where, value = next((source for source in sources if source[1] is not None), ("", None))
        if given_as == "arch" and value is not None and where != customary:
            values["arch_demanded"] = True
        if name in ("shared_cache", "workers", "notes", "publishers") and where == sources[-1][0]:
            values["untrusted_addresses"] = (*values.get("untrusted_addresses", ()), name)
        if value is not None:
            try:
                values[name] = read(value)
            except ValueError as error:
                raise UsageError(f"{where}: {error}", code="setting-malformed") from None
    if options.get("cpu_only") and options.get("arch"):
        raise UsageError("--cpu-only and --arch contradict each other", "Give only one of them")
    if options.get("arch"):
        values["cpu_only"] = False
    return Settings(cache_dir=cache_dir(), **values)

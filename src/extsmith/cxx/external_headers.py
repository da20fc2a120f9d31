"""Headers from outside the project: which library has them, and whether this build does."""

from __future__ import annotations

import re
from functools import cache

from extsmith.knowledge import api
from extsmith.knowledge.files import table
from extsmith.knowledge.libraries import belongs
from extsmith.model.source_scan import BuildConfig, Library

_SYSTEM_FAMILIES = ("python-header", "posix-header", "linux-header", "processor-header", "c-header")


@cache
def matches(section: str, key: str, text: str) -> bool:
    """Tests a pattern in macros.toml."""
    return re.fullmatch(table("macros")[section][key], text, re.VERBOSE) is not None


@cache
def library_of(header: str) -> Library | None:
    if belongs(header, "torch-header"):
        return "torch"
    if belongs(header, "cuda-header") or api.cuda_header(header):
        return "cuda"
    return "std" if "." not in header and api.std_header(header) else None


@cache
def is_system_header(header: str) -> bool:
    return matches("patterns", "system-header", header) or any(
        belongs(header, family) for family in _SYSTEM_FAMILIES
    )


@cache
def traits_from(header: str) -> frozenset[str]:
    """Which version macros the header is certain to define."""
    return frozenset(trait for trait in table("macros")["brings"] if matches("brings", trait, header))


def torch_has_header(config: BuildConfig, header: str) -> bool | None:
    """Looks at the installed torch if there is one, and otherwise in the API index."""
    torch, lifetime = config.torch, api.torch_header(header)
    if torch.root and (torch.root / "include" / "ATen").is_dir():
        folders = ("", "torch/csrc/api/include", "TH", "THC")
        return any((torch.root / "include" / folder / header).is_file() for folder in folders)
    present = lifetime.present_in(torch.version) if lifetime and torch.version else None
    return None if present and lifetime and lifetime.cuda_only and torch.variant == "cpu" else present


def is_installed(config: BuildConfig, header: str) -> bool:
    return any((folder / header).is_file() for folder in config.header_dirs or ())


def has_header(config: BuildConfig, header: str) -> bool | None:
    """The value of __has_include. None if it is unknown."""
    library = library_of(header)
    if library == "torch":
        return torch_has_header(config, header)
    if library == "cuda":
        lifetime = api.cuda_header(header)
        return lifetime.present_in(config.cuda) if lifetime and config.cuda else None
    feature = api.std_header(header) if library else None
    return True if (feature and not feature.gcc) or is_installed(config, header) else None

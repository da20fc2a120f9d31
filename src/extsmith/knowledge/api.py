"""Which headers and names torch, CUDA and the C++ standard library have, release by release.

Each look-up gives None for what no indexed release has.
"""

from __future__ import annotations

import posixpath
from functools import cache
from typing import Literal, NamedTuple

from extsmith.knowledge.cuda_history import with_history
from extsmith.knowledge.lifetimes import COMPONENT, DECLARED_IN, ApiIndex, Lifetime
from extsmith.model.version import Version

__all__ = [
    "Lifetime",
    "StdFeature",
    "cuda_component",
    "cuda_header",
    "cuda_name",
    "indexed_range",
    "std_header",
    "std_name",
    "torch_header",
    "torch_name",
]


class StdFeature(NamedTuple):
    standard: int | None  # the lowest -std that enables it; None if C++98 does
    gcc: Version | None  # the first libstdc++ that has it; None if the oldest indexed one does
    header: str | None  # what to include; None where no one header stands out


@cache
def _index(name: str) -> ApiIndex:
    return ApiIndex(name)


def _path(include: str) -> str:
    return posixpath.normpath(include.strip('<>" ').replace("\\", "/"))


def indexed_range(library: Literal["torch", "cuda"]) -> tuple[Version, Version]:
    releases = _index(library).releases
    return releases[0], releases[-1]


def torch_header(include: str) -> Lifetime | None:
    """For a path as an #include gives it: "THC/THC.h"."""
    return _index("torch").header(_path(include))


def torch_name(name: str) -> Lifetime | None:
    """For a macro or a C++ name such as "at::Tensor::data_ptr". An unqualified one matches in any scope."""
    return _unless_standard(name, _index("torch").name(name))


def cuda_header(include: str) -> Lifetime | None:
    index, path = _index("cuda"), _path(include)
    return with_history(index.header(path), "headers", path, index.releases)


def cuda_name(name: str) -> Lifetime | None:
    """Like `torch_name`. "::texture" asks for the global one alone."""
    index = _index("cuda")
    lifetime = with_history(index.name(name), "names", name.removeprefix("::"), index.releases)
    return _unless_standard(name, lifetime)


def cuda_component(include: str) -> str | None:
    """The part of the toolkit that ships a header: "cudart", "cusparse", "cccl"."""
    return _index("cuda").row(COMPONENT + _path(include))


def std_header(name: str) -> StdFeature | None:
    path = _path(name)
    return _feature(_index("std").header(path), path)


def std_name(name: str) -> StdFeature | None:
    """For "std::optional", "optional" or a member such as "std::string::starts_with"."""
    name = name.strip().removeprefix("::").removeprefix("std::").replace("__cxx11::", "")
    index = _index("std")
    parts = name.partition("<")[0].split("::")
    headers = (index.row(DECLARED_IN + "::".join(parts[:length])) for length in range(len(parts), 0, -1))
    return _feature(index.name(f"::std::{name}"), next(filter(None, headers), None))


def _unless_standard(name: str, lifetime: Lifetime | None) -> Lifetime | None:
    """A plain `snprintf` or `variant` does not go away when a library drops its own copy."""
    name = name.strip().removeprefix("::")
    if lifetime is None or name.startswith("std::"):
        return None
    changed = lifetime.added or lifetime.removed
    return None if changed and "::" not in name and std_name(name) else lifetime


def _feature(lifetime: Lifetime | None, header: str | None) -> StdFeature | None:
    """The "releases" of this index are pairs of a gcc and the year of a standard."""
    if lifetime is None:
        return None
    having = [pair for pair, present in lifetime.history if present]
    first_gcc, last_gcc = having[0][0], having[-1][0]
    year = min(year for gcc, year in having if gcc == last_gcc)
    oldest_gcc = lifetime.history[0][0][0]
    return StdFeature(
        year % 100 if year > 2003 else None, (first_gcc,) if first_gcc > oldest_gcc else None, header
    )

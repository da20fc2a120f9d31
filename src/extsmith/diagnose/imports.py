"""Which distributions to install for the modules that a package fails to import."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from packaging.utils import canonicalize_name

from extsmith.knowledge.libraries import distribution_of


class Providers(NamedTuple):
    requirements: list[str]
    guessed: list[str]  # those that are only the module's own name


def _name(requirement: str) -> str:
    """Not `Requirement`, which refuses the invalid versions of old metadata."""
    return canonicalize_name(re.split(r"[^\w.-]", requirement)[0])


def _resembles(distribution: str, name: str) -> bool:
    """Whether it is the name with more words, as hydra-core and opencv-python-headless are, or with "py"."""
    return bool(re.fullmatch(rf"(.+-|py)?{re.escape(name)}(-.+|py)?", distribution))


def providers(modules: Sequence[str], declared: Sequence[str], left_out: Sequence[str]) -> Providers:
    """`declared` are the package's requirements that are not installed, and `left_out` those that pip would install."""
    found, guessed = [], []
    for module in modules:
        known = distribution_of(module)
        usual = _name(known[0] if known else module)
        alike = [line for line in (*left_out, *declared) if _resembles(_name(line), usual)]
        if alike:
            best = min(alike, key=lambda line: _name(line) != usual)
            found.append(best.partition(";")[0].strip())
        elif known:
            found.append(known[0])
        elif left_out:
            found += left_out
        else:
            found.append(usual)
            guessed.append(usual)
    return Providers(list(dict.fromkeys(found)), guessed)

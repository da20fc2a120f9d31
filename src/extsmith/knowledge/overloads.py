"""How many arguments torch's functions take, release by release.

The index has a row for each function whose overloads have changed, with "scope/required/total=mask" pairs.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from extsmith.knowledge.lifetimes import ApiIndex, Lifetime

INDEX = "torch_overloads"


class Signature(NamedTuple):
    required: int  # parameters without a default
    total: int


def split_arguments(text: str) -> list[str]:
    """Splits at the commas outside brackets, and stops at an unmatched closing one."""
    parts, depth = [""], 0
    for character in text.replace("->", "."):
        depth += (character in "<([{") - (character in ">)]}")
        if depth < 0:
            break
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return parts if parts[0].strip() else []


def canonical_scope(scope: str) -> str:
    """One name for the scopes that a function moves between, or that re-export each other."""
    last = scope.rpartition("::")[2]
    return {"TensorBase": "Tensor", "Variable": "Tensor", "torch": "at", "c10": "at", "": "at"}.get(
        last, last
    )


@cache
def _index() -> ApiIndex:
    return ApiIndex(INDEX)


def signatures_of(function: str) -> dict[Signature, int]:
    """Each signature of a function such as "at::Tensor::sum", with the mask of its releases."""
    scope, _, name = function.rpartition("::")
    found: dict[Signature, int] = {}
    for key, mask in _index().masks(name).items():
        declared_in, required, total = key.split("/")
        if declared_in == canonical_scope(scope):
            found[Signature(int(required), int(total))] = mask
    return found


def overload_lifetime(function: str, fits: Callable[[Signature], bool]) -> Lifetime | None:
    """The releases in which some overload of the function fits. None if it never changed, or none fits."""
    releases = 0
    for signature, mask in signatures_of(function).items():
        releases |= mask if fits(signature) else 0
    return _index().lifetime(releases)

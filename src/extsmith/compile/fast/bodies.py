"""Which of torch's inline functions may be reduced to their declarations.

Their bodies are what reaches most of torch: one call of torch::empty leads through autograd to the whole
of TorchScript's type system.
"""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass, field

from extsmith.compile.fast.lexing import as_in_text
from extsmith.compile.fast.names import Names
from extsmith.compile.fast.nodes import Node

_MAY_LAUNCH_KERNELS = re.compile(r"/(ATen/(cuda|native|hip)|THC|c10/cuda)/|\.cuh$")
# Nothing in these is small and hot enough for inlining to matter. Tensor's and Half's accessors are elsewhere.
_PLUMBING = re.compile(
    r"/(pybind11|torch/csrc|torch/(library|custom_class\w*)\.h|ATen/(core/(?!Tensor)|record_function|TensorIndexing))"
)
_PYBIND_INLINED_UP_TO = 200  # characters. Argument conversion runs on every call


def fingerprint(*parts: str) -> str:
    return hashlib.sha1("\0".join(parts).encode("latin-1")).hexdigest()[:16]


@dataclass
class RemovableBodies:
    folder: str  # torch's
    optimised: bool = False
    available: frozenset[str] | None = None  # the fingerprints of those compiled elsewhere. None: any will do
    are_provided: bool = False  # this file is the one that compiles them for the others
    chosen: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)  # names that argument-dependent lookup is done for

    def __post_init__(self) -> None:
        self.folder = as_in_text(self.folder)

    def smallest_in(self, path: str) -> int | None:
        """The length from which a body in this file may go. None if none may."""
        inside = path[len(self.folder) :]
        if not path.startswith(self.folder) or _MAY_LAUNCH_KERNELS.search(inside):
            return None
        if not self.optimised:
            return 0
        return (
            None if not _PLUMBING.search(inside) else _PYBIND_INLINED_UP_TO if "/pybind11/" in inside else 0
        )

    def leaves_out(self, node: Node, text: str, names: Names) -> bool:
        """Decides whether a function's body is one of those compiled elsewhere, and marks the node."""
        if not node.body or node.movable_from is None or node.end - node.body[0] < node.movable_from:
            return False
        namesakes = () if node.owner else names.declared.get(node.name, ())
        heads = (
            text[each.start : each.end].partition("(")[0] for each in namesakes if each.space == node.space
        )
        if any("static" in head.split() for head in heads):  # an earlier declaration gave it internal linkage
            return False
        owner = node.owner.name if node.owner and not node.is_qualified else ""
        name = fingerprint(node.space, owner, text[node.start : node.end])
        node.is_moved = self.available is None or name in self.available
        if node.is_moved:
            self.chosen.add(name)
        return node.is_moved and not self.are_provided

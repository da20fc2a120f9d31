"""Which of torch's inline functions may be reduced to their declarations, because the inline object has them.

Their bodies reach most of torch: one call of torch::empty leads through autograd to all of TorchScript's type
system.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from extsmith.compile.fast.pruning.declarations import Node
from extsmith.compile.fast.pruning.lexing import fingerprint, path_as_latin1
from extsmith.compile.fast.pruning.symbol_table import SymbolTable

_MAY_LAUNCH_KERNELS = re.compile(r"/(ATen/(cuda|native|hip)|THC|c10/cuda)/|\.cuh$")
# Nothing in these is small and hot enough for inlining to matter. Tensor's and Half's accessors are elsewhere.
_NOT_WORTH_INLINING = re.compile(
    r"/(pybind11|torch/csrc|torch/(library|custom_class\w*)\.h|ATen/(core/(?!Tensor)|record_function|TensorIndexing))"
)
_MAX_INLINED_PYBIND_SIZE = 200  # characters. Argument conversion runs on every call


@dataclass
class RemovableBodies:
    folder: str  # torch's
    optimised: bool = False
    available: frozenset[str] | None = None  # the fingerprints of the prebuilt bodies. None allows any body
    is_provider: bool = False  # this is the inline object's own source, which keeps the bodies
    chosen: set[str] = field(default_factory=set)  # the fingerprints of the bodies that were marked
    called: set[str] = field(default_factory=set)  # names that argument-dependent lookup is done for

    def __post_init__(self) -> None:
        self.folder = path_as_latin1(self.folder)

    def min_movable_size(self, path: str) -> int | None:
        """The size from which a body in this header may be left out. None if no body may be."""
        inside = path[len(self.folder) :]
        if not path.startswith(self.folder) or _MAY_LAUNCH_KERNELS.search(inside):
            return None
        if not self.optimised:
            return 0
        if not _NOT_WORTH_INLINING.search(inside):
            return None
        return _MAX_INLINED_PYBIND_SIZE if "/pybind11/" in inside else 0

    def omits_body(self, node: Node, text: str, symbols: SymbolTable) -> bool:
        """Whether this file leaves the function's body out. It also marks a node whose body is prebuilt."""
        if not node.body or node.min_movable_size is None or node.end - node.body[0] < node.min_movable_size:
            return False
        for other in () if node.owner else symbols.declared.get(node.name, ()):
            specifiers = (
                text[other.start : other.end].partition("(")[0].split()
                if other.namespace == node.namespace
                else []
            )
            if "static" in specifiers:  # an earlier declaration gave it internal linkage
                return False
        owner = node.owner.name if node.owner and not node.is_qualified else ""
        name = fingerprint(node.namespace, owner, text[node.start : node.end])
        node.has_prebuilt_body = self.available is None or name in self.available
        if node.has_prebuilt_body:
            self.chosen.add(name)
        return node.has_prebuilt_body and not self.is_provider

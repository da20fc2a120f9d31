"""Prunes a CUDA file from which the host code has been removed. Most of torch's headers then drop out."""

from __future__ import annotations

import re
from functools import cache

from extsmith.compile.fast.preprocessor import Preprocessed
from extsmith.compile.fast.pruning.declarations import DIRECTIVE, Node
from extsmith.compile.fast.pruning.inline_bodies import RemovableBodies
from extsmith.compile.fast.pruning.lexing import IDENTIFIER, KEYWORDS, blank_non_code
from extsmith.compile.fast.pruning.libraries import libraries_of
from extsmith.compile.fast.pruning.prune import mark_with_cache
from extsmith.compile.fast.pruning.references import in_user_code
from extsmith.compile.fast.pruning.result_cache import ResultCache
from extsmith.compile.fast.settings import FastSettings

# Python's objects, tensors and their operators. Device code can use nothing in these, but common names lead to them.
_HOST_ONLY = re.compile(
    r"pybind11:|Python:|torch:(ATen/(ops/|\w*Functions\w*\.h|Tensor\w*\.h)|torch/(library|custom_class)"
    r"|ATen/core/(Tensor(Base|Body)?\.h|ivalue|jit_type|(I?List|Dict|Formatting|class_type|function|dispatch/|boxing/))"
    r"|torch/csrc/(?!api/include/torch/types\.h|stable/|inductor/))"
)


def _innermost(namespace: str) -> str:
    return namespace.rpartition("::")[2]


def _hides_a_name(text: str, nodes: list[Node], dropped: list[Node]) -> bool:
    """Whether the user's code could find a dropped declaration by an unqualified name, and now finds another."""
    own = [node for node in nodes if node.is_user_code]
    code = blank_non_code("\n".join(text[node.start : node.end] for node in own))
    scopes = {"", *(part for node in own for part in node.namespace.split("::"))}
    scopes.update(_innermost(name) for _, name in in_user_code(code).namespaces)
    directives = [node for node in nodes if node.kind == DIRECTIVE]
    while (
        more := {node.names[1] for node in directives if (node.name or _innermost(node.namespace)) in scopes}
        - scopes
    ):
        scopes |= more
    words = set(re.findall(IDENTIFIER, code)) - KEYWORDS  # `void (*f)(int)` has "int" among its names
    return any(_innermost(node.namespace) in scopes and not words.isdisjoint(node.names) for node in dropped)


def pruned_for_kernels(preprocessed: Preprocessed, settings: FastSettings, kind: str) -> str:
    """The headers' static assertions are left out too. They held when the whole file was compiled."""
    text, library_name = preprocessed.text, libraries_of(settings.torch).name_of
    is_host_only = cache(lambda file: _HOST_ONLY.match(library_name(file) or ""))

    def is_no_assertion(node: Node) -> bool:
        return not text.startswith("static_assert", node.start)

    def may_be_kept(node: Node) -> bool:
        # The directives decide what the user's names find.
        return (node.kind == DIRECTIVE or not is_host_only(node.file)) and is_no_assertion(node)

    results, bodies = ResultCache(preprocessed, settings, "kernels", kind), RemovableBodies(settings.torch)
    if cached := results.find():
        return cached.text
    nodes = mark_with_cache(text, settings, kind, bodies, select=may_be_kept)
    if _hides_a_name(
        text, nodes, [node for node in nodes if node.kind > DIRECTIVE and is_host_only(node.file)]
    ):
        nodes = mark_with_cache(text, settings, kind, bodies, select=is_no_assertion)
    return results.store(nodes, bodies)

"""Prunes a CUDA file from which the host code has been removed. Most of torch's headers then drop out."""

from __future__ import annotations

import re
from collections import defaultdict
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
_QUALIFIED = re.compile(r"\b(\w+)\s*::\s*(?=(\w+))")
_DEFINED_IN = re.compile(r"\b((?:\w+\s*::\s*)+)\w+\s*\(")


def _innermost(namespace: str) -> str:
    return namespace.rpartition("::")[2]


def _visible(scopes: set[str], directives: list[Node]) -> set[str]:
    """With the namespaces that using-directives and aliases add. Each goes by its last name."""
    more = {node.names[1] for node in directives if (node.name or _innermost(node.namespace)) in scopes}
    return scopes if more <= scopes else _visible(scopes | more, directives)


def _hides_a_name(text: str, nodes: list[Node], dropped: list[Node]) -> bool:
    """Whether a name in the user's code could find a dropped declaration, and now finds another."""
    own = [node for node in nodes if node.is_user_code]
    codes = [blank_non_code(text[node.start : node.end]) for node in own]
    code, directives = "\n".join(codes), [node for node in nodes if node.kind == DIRECTIVE]
    used = in_user_code(code).namespaces
    # The body of `void a::f() {}` is in the namespace a.
    qualifiers = (found for one in codes for found in _DEFINED_IN.findall(one.partition("{")[0]))
    scopes = {"", *re.findall(IDENTIFIER, " ".join([*(node.namespace for node in own), *qualifiers]))}
    scopes.update(_innermost(name) for _, name in used)
    words = set(re.findall(IDENTIFIER, code)) - KEYWORDS  # `void (*f)(int)` has "int" among its names
    named: dict[str, set[str]] = defaultdict(set)  # by namespace
    for scope in _visible(scopes, directives):
        named[scope] |= words
    for qualifier, name in set(_QUALIFIED.findall(code)):
        for scope in _visible(
            {qualifier, *(target for alias, target in used if alias == qualifier)}, directives
        ):
            named[scope].add(name)
    return any(not named[_innermost(node.namespace)].isdisjoint(node.names) for node in dropped)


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

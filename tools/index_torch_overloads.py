"""Regenerates torch_overloads.index from the headers that extensions call into."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cache

from index_declarations import declarations
from index_sources import below_folder, cache_folder
from index_tokens import Preprocessor, read_header
from index_torch import linux_files, minor_releases

from extsmith.knowledge.buckets import write_buckets
from extsmith.knowledge.files import DATA
from extsmith.knowledge.lifetimes import RELEASES, bit_of
from extsmith.knowledge.overloads import INDEX, Signature, canonical_scope
from extsmith.model.version import dotted

_CALLED = re.compile(
    r"ATen/ops/(?!\w+_(native|ops|dispatch|meta)\.h)\w+\.h"
    r"|ATen/(?!Native|Operators|Re(dispatch|gistration)|Vmap|Legacy|\w+(Functions(_inl)?|Type|TypeDefault)\.h|Type)\w+\.h"
    r"|ATen/core/(Tensor|TensorBody|TensorBase|Generator|ivalue|function_schema)\.h"
    r"|(ATen|c10)/(cuda|core)/(?<!ATen/core/)[\w/]+\.(h|cuh)"
    r"|c10/util/Exception\.h|torch/library\.h|(torch/csrc/distributed/)?c10d/\w+\.hpp"
    r"|torch/csrc/autograd/(custom_function|function|variable)\.h"
)


@cache
def _signatures(header: bytes) -> set[tuple[str, str, Signature]]:
    return declarations(Preprocessor({}).run(read_header(header))).signatures


def _has_changed(masks: dict[Signature, int]) -> bool:
    """Whether the releases that have the function disagree about its signatures."""
    return len(set(masks.values())) > 1


def main() -> None:
    folder = cache_folder(__doc__)
    releases = minor_releases()
    functions: dict[tuple[str, str], dict[Signature, int]] = defaultdict(lambda: defaultdict(int))
    for position, (version, links) in enumerate(releases.items()):
        headers = below_folder(linux_files(links, folder), r"torch/(lib/)?include/")
        for path in filter(_CALLED.fullmatch, headers):
            for scope, name, signature in _signatures(headers[path]):
                if not name.isupper():  # a macro call looks like a declaration
                    functions[name, canonical_scope(scope)][signature] |= bit_of(position)
        print(f"torch {dotted(version)}: {len(functions)} functions so far", flush=True)
    pairs = defaultdict(list)
    for (name, scope), masks in sorted(functions.items()):
        if _has_changed(masks):
            pairs[name] += [f"{scope}/{low}/{high}={mask:x}" for (low, high), mask in sorted(masks.items())]
    rows = {name: " ".join(found) for name, found in pairs.items()}
    rows[RELEASES] = " ".join(map(dotted, releases))
    source = "The headers in torch's Linux x86-64 wheels. Written by tools/index_torch_overloads.py."
    write_buckets(DATA / f"{INDEX}.index", source, rows)


if __name__ == "__main__":
    main()

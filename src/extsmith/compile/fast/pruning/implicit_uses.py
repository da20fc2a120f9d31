"""The names that compilers use without the source naming them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from extsmith.compile.fast.pruning import declarations as kinds
from extsmith.compile.fast.pruning.declarations import Node
from extsmith.compile.fast.pruning.references import name_uses
from extsmith.compile.fast.pruning.symbol_table import SymbolTable

# For range-for, structured bindings, braces, typeid, new and <=>.
_CXX = """
    std::initializer_list std::type_info std::tuple_size std::tuple_element std::align_val_t std::nothrow_t
    std::destroying_delete_t std::bad_array_new_length std::byte begin( end( get( .begin .end .get .value .type
    std::strong_ordering::less std::weak_ordering::greater std::partial_ordering::unordered .equal .equivalent
"""
# In the launch stubs that nvcc writes. With --extended-lambda, the last name marks where its helpers go.
_CUDA = """
    dim3 uint3 size_t cudaError_t cudaStream_t cudaKernel_t cudaSuccess cudaGetParameterBuffer
    cudaGetParameterBufferV2 threadIdx blockIdx blockDim gridDim warpSize .x .y .z
    std::move std::forward std::is_same std::enable_if std::remove_reference std::declval __nv_lambda_preheader_injection
"""
# gcc's built-in functions call those of these headers. Their declarations matter: for example, they say
# that -ffast-math may use vector forms.
_HAS_BUILT_INS = re.compile(r"/(bits/c?math[\w-]*|math|string|strings|stdlib|stdio)\.h$")
_DEVICE_BUILT_INS = ("/crt/math_functions.h", "/crt/common_functions.h")
# The stubs also include headers that may call any C library function. These global functions are not among those.
_NOT_FROM_LIBC = re.compile(
    r"_?Py|TH|cu(?!daLaunch)|nccl|pthread|__(b?h|u?(short|int|ll)2|float2|nv_)|make_|tex|surf"
)


def built_in_functions(symbols: SymbolTable) -> Iterator[Node]:
    """For device code alone. Their names would also reach the overloads for c10::complex, and so most of Thrust."""
    for nodes in symbols.declared.values():
        for node in nodes:
            is_global_function = not node.namespace and node.kind == kinds.FUNCTION
            if is_global_function and (
                _HAS_BUILT_INS.search(node.file) or node.file.endswith(_DEVICE_BUILT_INS)
            ):
                yield node


def implicit_references(symbols: SymbolTable, *, is_device_only: bool = False) -> set[str]:
    if is_device_only:  # no stub is compiled
        return name_uses(_CXX + _CUDA)
    if "__cudaPushCallConfiguration" not in symbols.declared:
        built_in = (
            f"::{name};"
            for name, nodes in symbols.declared.items()
            if any(
                not node.namespace and node.kind == kinds.FUNCTION and _HAS_BUILT_INS.search(node.file)
                for node in nodes
            )
        )
        return name_uses(_CXX + " ".join(built_in))
    return name_uses(_CXX + _CUDA) | {
        name
        for name, nodes in symbols.declared.items()
        if not _NOT_FROM_LIBC.match(name)
        and any(not node.namespace and node.kind == kinds.FUNCTION for node in nodes)
    }

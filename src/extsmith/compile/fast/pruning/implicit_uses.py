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
    cudaGetParameterBufferV2 __cudaPushCallConfiguration threadIdx blockIdx blockDim gridDim warpSize .x .y .z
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
_IN_TORCH = re.compile(r"/include/(torch|ATen|c10|pybind11)/")


def _is_cuda(symbols: SymbolTable) -> bool:
    return "__cudaPushCallConfiguration" in symbols.declared


def implicit_references(symbols: SymbolTable) -> set[str]:
    return name_uses(_CXX + _CUDA if _is_cuda(symbols) else _CXX)


def _is_built_in(node: Node) -> bool:
    return bool(_HAS_BUILT_INS.search(node.file)) or node.file.endswith(_DEVICE_BUILT_INS)


def c_library_functions(symbols: SymbolTable, *, is_device_only: bool) -> Iterator[Node]:
    """Not torch's overloads of their names, which take its own types and reach most of Thrust."""
    has_stub = _is_cuda(symbols)
    for name, nodes in symbols.declared.items():
        found = [node for node in nodes if not node.namespace and not _IN_TORCH.search(node.file)]
        functions = [node for node in found if node.kind == kinds.FUNCTION]
        if is_device_only:
            yield from filter(_is_built_in, functions)
        elif any(not _NOT_FROM_LIBC.match(name) if has_stub else _is_built_in(node) for node in functions):
            yield from found

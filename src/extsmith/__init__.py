"""extsmith makes PyTorch C++, CUDA and ROCm extensions build."""

from __future__ import annotations

__version__ = "0.2.0"
__all__ = ["__version__", "activate", "explain", "load", "load_inline"]

TYPE_CHECKING = False  # this file loads on every compiler call, so it does not even import typing
if TYPE_CHECKING:
    from collections.abc import Sequence
    from os import PathLike
    from typing import Any, TypedDict

    from typing_extensions import Unpack

    from extsmith.model.explanation import Explanation

    _Path = str | PathLike[str]

    class _Options(TypedDict, total=False):
        extra_cflags: Sequence[str] | None
        extra_cuda_cflags: Sequence[str] | None
        extra_sycl_cflags: Sequence[str] | None
        extra_ldflags: Sequence[str] | None
        extra_include_paths: Sequence[_Path] | None
        build_directory: _Path | None
        verbose: bool
        with_cuda: bool | None
        with_sycl: bool | None
        is_python_module: bool
        keep_intermediates: bool

    class _LoadOptions(_Options, total=False):
        is_standalone: bool

    class _InlineOptions(_Options, total=False):
        cuda_sources: str | Sequence[str] | None
        sycl_sources: str | Sequence[str] | None
        functions: str | Sequence[str] | dict[str, str] | None
        with_pytorch_error_handling: bool
        use_pch: bool
        no_implicit_headers: bool


def explain(text: str) -> Explanation:
    """Names the root cause of a failed build or import from its log. `causes` is empty for a success."""
    from extsmith.diagnose.logs import diagnose
    from extsmith.logs.reader import read_text

    return diagnose(read_text(text))


# The order of the later arguments differs between torch's releases, so they are passed on as they come.
def load(name: str, sources: _Path | Sequence[_Path], *more: Any, **options: Unpack[_LoadOptions]) -> Any:
    """Builds an extension from files and returns its module, as the installed torch's `load` does.

    The usual options are extra_cflags, extra_cuda_cflags, extra_ldflags, extra_include_paths, build_directory,
    verbose, with_cuda and is_python_module. A failed build raises RuntimeError with its cause.
    """
    from extsmith.guest.jit.api import call

    return call("load", (name, sources, *more), dict(options))


def load_inline(
    name: str, cpp_sources: str | Sequence[str], *more: Any, **options: Unpack[_InlineOptions]
) -> Any:
    """Builds an extension from strings and returns its module, as the installed torch's `load_inline` does.

    The usual options are cuda_sources, functions (the names to bind), and those of `load`.
    """
    from extsmith.guest.jit.api import call

    return call("load_inline", (name, cpp_sources, *more), dict(options))


def activate() -> None:
    """Makes torch.utils.cpp_extension use `load` and `load_inline`, here and in child processes."""
    from extsmith.guest.jit import api

    api.activate()

"""Implements `load` and `load_inline`, and replaces torch's functions with them."""

import functools
import hashlib
import importlib
import os
import re
import sys
from contextlib import suppress
from typing import Any, Callable, Dict, Sequence

from .build_folder import default_folder, named_folder
from .entries import PrunedError, key_of
from .handover import hand_down
from .loader_signature import LoaderSignature, loader_signature
from .loading import LoadCall, run_load, share_version_with_torch
from .request import LoadRequest, make_request

_MODULE = "torch.utils.cpp_extension"
_MAX_RETRIES = 5
# These flags read or write files next to the object file, which extsmith does not keep in torch's folder.
_SIDE_FILE_FLAGS = (
    r"-(coverage|ftest-coverage|fprofile-|fbranch-probabilities|save-temps|gsplit-dwarf|fdump-"
    r"|fstack-usage|keep\b)"
)
# The functions of torch's loader that decide what is built. Some programs replace them.
_LOADER_FUNCTIONS = (
    *("_get_cuda_arch_flags", "_get_rocm_arch_flags", "_get_build_directory", "get_default_build_root"),
    *("include_paths", "library_paths", "_prepare_ldflags", "_jit_compile", "_run_ninja_build"),
    *("_write_ninja_file", "_write_ninja_file_to_build_library", "_write_ninja_file_and_build_library"),
    *("_import_module_from_library", "get_cxx_compiler", "_join_cuda_home", "_is_cuda_file"),
)
_ORIGINAL = "_extsmith_original"


def _describe(request: LoadRequest, arguments: Dict[str, Any], torch: Any) -> LoadCall:
    """Its key covers what makes torch start a new version: the sources, the unexpanded flags and the folder."""
    signature = loader_signature(request.torch_root)
    folder = named_folder(arguments) or default_folder(request.name, torch, signature)
    digests = []
    for path in request.files:
        with open(path, "rb") as file:
            digests.append(hashlib.sha256(file.read()).hexdigest())
    flags = [value or None for name, value in sorted(arguments.items()) if name.startswith("extra_")]
    key = key_of([digests, request.texts, flags, folder, request.with_cuda, request.standalone])
    return LoadCall(request, folder, key, bool(arguments["is_python_module"]), bool(arguments["verbose"]))


def _load(load: LoadCall, torch: Any) -> Any:
    if load.request.with_cuda and load.request.torch_hip_flags is not None:
        from .hip import hipified

        load = load._replace(request=hipified(load.request))
    return run_load(load, torch)


def _load_with_retries(load: LoadCall, torch: Any) -> Any:
    for _ in range(_MAX_RETRIES):
        with suppress(PrunedError):
            return _load(load, torch)
    return _load(load, torch)


def _is_loader_patched(signature: LoaderSignature) -> bool:
    names = vars(sys.modules[_MODULE]) if _MODULE in sys.modules else {}
    return any(
        name in names
        and getattr(names[name], "__globals__", None) is not names
        and signature.definition(name)
        for name in _LOADER_FUNCTIONS
    )


def _needs_torch_loader(request: LoadRequest, signature: LoaderSignature) -> bool:
    flags = " ".join([*request.cflags, *request.cuda_cflags])
    return (
        any(file.endswith(".sycl") for file in request.files)
        or (request.with_cuda and "PYTORCH_NVCC" in os.environ)  # it can hold any shell command
        or bool(flags and re.search(_SIDE_FILE_FLAGS, flags))
        or _is_loader_patched(signature)
    )


def call(function: str, args: Sequence[Any], kwargs: Dict[str, Any]) -> Any:
    """Does what torch's function of this name does."""
    torch = importlib.import_module("torch")
    if sys.platform == "linux":
        signature = loader_signature(os.path.dirname(os.path.abspath(torch.__file__ or "")))
        arguments = signature.bind(function, args, kwargs)
        load = _describe(make_request(arguments, torch, signature), arguments, torch) if arguments else None
        if load and not _needs_torch_loader(load.request, signature):
            try:
                return _load_with_retries(load, torch)
            except RuntimeError as error:
                raise error.with_traceback(None) from error.__cause__  # hide extsmith's own frames
        share_version_with_torch(args[0] if args else kwargs.get("name"), load, torch)
    loader = getattr(importlib.import_module(_MODULE), function)
    return getattr(loader, _ORIGINAL, loader)(*args, **kwargs)


def _replacement(function: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return call(function, args, kwargs)

    setattr(replacement, _ORIGINAL, original)
    return replacement


def replace_loaders() -> None:
    """Replaces them in torch, and in every module that has already imported them from torch."""
    module = sys.modules.get(_MODULE) or importlib.import_module(_MODULE)
    for function in ("load", "load_inline"):
        original = getattr(module, function)
        if hasattr(original, _ORIGINAL):
            continue
        replacement = _replacement(function, original)
        for other in list(sys.modules.values()):
            # getattr would trigger the import of lazy modules.
            names = object.__getattribute__(other, "__dict__") if issubclass(type(other), type(sys)) else {}
            if names.get(function) is original:
                names[function] = replacement


def activate() -> None:
    replace_loaders()
    os.environ.update(hand_down({}, []))

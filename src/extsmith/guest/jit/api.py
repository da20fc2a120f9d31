"""`load` and `load_inline`, and putting them in the place of torch's."""

import functools
import hashlib
import importlib
import os
import re
import sys
from contextlib import suppress
from typing import Any, Callable, Dict, Optional, Sequence

from .entries import PrunedError, key_of
from .folder import default_folder, named_folder
from .handover import hand_down
from .loader_signature import LoaderSignature, loader_signature
from .loading import Load, run_load
from .request import LoadRequest, make_request

_MODULE = "torch.utils.cpp_extension"
_MAX_LOSSES = 5
_USES_FILES_BESIDE_THE_OBJECT = re.compile(
    r"-(coverage|ftest-coverage|fprofile-|fbranch-probabilities|save-temps|gsplit-dwarf|fdump-|fstack-usage)|-keep\b"
)
_PATCHED_BY_PROGRAMS = (
    *("_get_cuda_arch_flags", "_get_rocm_arch_flags", "_get_build_directory", "get_default_build_root"),
    *(
        "include_paths",
        "library_paths",
        "_prepare_ldflags",
        "_write_ninja_file",
        "_write_ninja_file_to_build_library",
    ),
    *(
        "_write_ninja_file_and_build_library",
        "_run_ninja_build",
        "_import_module_from_library",
        "_jit_compile",
    ),
)
_ORIGINAL = "_extsmith_original"


def _version_key(request: LoadRequest, arguments: Dict[str, Any], folder: Optional[str]) -> str:
    """Of the sources' content, the flags before they are expanded, and the folder."""
    digests = []
    for path in request.files:
        with open(path, "rb") as file:
            digests.append(hashlib.sha256(file.read()).hexdigest())
    flags = [value or None for name, value in sorted(arguments.items()) if name.startswith("extra_")]
    return key_of([digests, request.texts, flags, folder, request.with_cuda, request.standalone])


def _load(request: LoadRequest, arguments: Dict[str, Any], torch: Any) -> Any:
    folder = named_folder(arguments) or default_folder(
        request.name, torch, loader_signature(request.torch_root)
    )
    key = _version_key(request, arguments, folder)
    if request.with_cuda and request.torch_hip_flags is not None:
        from .hip import translated

        request = translated(request)
    return run_load(
        Load(request, folder, key, bool(arguments["is_python_module"]), bool(arguments["verbose"])), torch
    )


def _load_despite_pruning(request: LoadRequest, arguments: Dict[str, Any], torch: Any) -> Any:
    for _ in range(_MAX_LOSSES):
        with suppress(PrunedError):
            return _load(request, arguments, torch)
    return _load(request, arguments, torch)


def _is_patched(dialect: LoaderSignature) -> bool:
    """Whether the program has replaced one of the functions by which torch's loader decides what to build."""
    names = vars(sys.modules[_MODULE]) if _MODULE in sys.modules else {}
    functions = (names[name] for name in _PATCHED_BY_PROGRAMS if name in names and dialect.definition(name))
    return any(getattr(function, "__globals__", None) is not names for function in functions)


def _is_for_torchs_loader(request: LoadRequest, dialect: LoaderSignature) -> bool:
    flags = " ".join([*request.cflags, *request.cuda_cflags])
    is_sycl = any(file.endswith(".sycl") for file in request.files)
    names_nvcc = request.with_cuda and "PYTORCH_NVCC" in os.environ  # a whole command, of any form
    return is_sycl or names_nvcc or bool(_USES_FILES_BESIDE_THE_OBJECT.search(flags)) or _is_patched(dialect)


def call(function: str, given: Sequence[Any], named: Dict[str, Any]) -> Any:
    """Does what torch's function of this name does."""
    torch = importlib.import_module("torch")
    if sys.platform == "linux":
        dialect = loader_signature(os.path.dirname(os.path.abspath(torch.__file__ or "")))
        arguments = dialect.bind(function, given, named)
        request = arguments and make_request(arguments, torch, dialect)
        if arguments and request and not _is_for_torchs_loader(request, dialect):
            try:
                return _load_despite_pruning(request, arguments, torch)
            except RuntimeError as error:
                raise error.with_traceback(None) from error.__cause__  # our frames would bury it
    own = getattr(importlib.import_module(_MODULE), function)
    return getattr(own, _ORIGINAL, own)(*given, **named)


def _stand_in(function: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def stand_in(*given: Any, **named: Any) -> Any:
        return call(function, given, named)

    setattr(stand_in, _ORIGINAL, original)
    return stand_in


def replace_loaders() -> None:
    """In torch, and in every module that has already imported them from there."""
    module = sys.modules.get(_MODULE) or importlib.import_module(_MODULE)
    for function in ("load", "load_inline"):
        original = getattr(module, function)
        if hasattr(original, _ORIGINAL):
            continue
        stand_in = _stand_in(function, original)
        for other in list(sys.modules.values()):
            # Not through getattr, which wakes modules that load lazily.
            names = object.__getattribute__(other, "__dict__") if issubclass(type(other), type(sys)) else {}
            if names.get(function) is original:
                names[function] = stand_in


def activate() -> None:
    replace_loaders()
    os.environ.update(hand_down({}, []))

"""Controls which GPUs a build script sees. The settings come from pipeline/wheel/gpus.py."""

import functools
import json
import os
import sys
from types import SimpleNamespace
from typing import Any, Callable, Dict

_ARCH_LIST = "TORCH_CUDA_ARCH_LIST"


def simulate_gpus(cuda: Any, capabilities: Any) -> None:
    """Makes torch.cuda report the target GPUs to the build script. Calls from torch itself are unchanged."""

    def properties(device: Any = None) -> SimpleNamespace:
        index = device if isinstance(device, int) else getattr(device, "index", None)
        major, minor, *gfx = capabilities[index if isinstance(index, int) else 0]
        if gfx:
            return SimpleNamespace(major=major, minor=minor, name="AMD " + gfx[0], gcnArchName=gfx[0])
        return SimpleNamespace(major=major, minor=minor, name="NVIDIA sm_{}{}".format(major, minor))

    def patch(name: str, answer: Callable[..., Any]) -> None:
        original = getattr(cuda, name)

        def patched(*arguments: Any, **options: Any) -> Any:
            caller = sys._getframe(1).f_globals.get("__name__") or ""
            return (original if caller.partition(".")[0] == "torch" else answer)(*arguments, **options)

        setattr(cuda, name, patched)

    patch("is_available", lambda: True)
    patch("device_count", lambda: len(capabilities))
    patch("current_device", lambda: 0)
    patch("get_device_properties", properties)
    patch("get_device_name", lambda device=None: properties(device).name)
    patch("get_device_capability", lambda device=None: (properties(device).major, properties(device).minor))


def _note(text: str) -> None:
    with open(os.path.join(os.environ["EXTSMITH_BUILD_STATE"], "events"), "a") as events:
        events.write(json.dumps({"note": text}) + "\n")


def _supply_arch_flags(cpp_extension: Any, settings: Dict[str, Any]) -> None:
    """For when torch finds no GPU, finds GPUs other than the simulated ones, or rejects the list."""
    original = cpp_extension._get_cuda_arch_flags

    def arch_flags(*arguments: Any, **options: Any) -> Any:
        listed = os.environ.get(_ARCH_LIST, "")
        detects_gpus = listed in ("", "native")
        try:
            flags = original(*arguments, **options)
        except (IndexError, ValueError, RuntimeError, AssertionError):
            if not detects_gpus:
                _note(
                    "torch does not accept {}={}; giving nvcc the wanted targets".format(_ARCH_LIST, listed)
                )
            return list(settings["nvcc_flags"])
        return list(settings["nvcc_flags"]) if flags and detects_gpus and settings["simulated"] else flags

    cpp_extension._get_cuda_arch_flags = arch_flags


def _watch_for_kernels(cpp_extension: Any, mark: str) -> None:
    """Creates the file `mark` once the script declares an extension with kernels."""
    declare = cpp_extension.CUDAExtension

    @functools.wraps(declare)
    def declare_and_mark(*arguments: Any, **options: Any) -> Any:
        extension = declare(*arguments, **options)
        if any(str(source).endswith((".cu", ".hip")) for source in extension.sources):
            open(mark, "w").close()
        return extension

    cpp_extension.CUDAExtension = declare_and_mark


def import_actions(settings: Dict[str, Any]) -> Dict[str, Callable[[Any], None]]:
    """Returns the functions to call after torch's modules are imported."""

    def patch_cpp_extension(cpp_extension: Any) -> None:
        _watch_for_kernels(cpp_extension, settings["kernels_mark"])
        if settings["hidden"]:
            vars(cpp_extension).update(CUDA_HOME=None, ROCM_HOME=None)
        if settings["nvcc_flags"] and hasattr(cpp_extension, "_get_cuda_arch_flags"):
            _supply_arch_flags(cpp_extension, settings)

    actions: Dict[str, Callable[[Any], None]] = {"torch.utils.cpp_extension": patch_cpp_extension}
    if settings["simulated"]:
        actions["torch"] = lambda torch: simulate_gpus(torch.cuda, settings["simulated"])
    return actions

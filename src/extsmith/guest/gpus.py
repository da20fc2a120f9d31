"""What a build script is told about GPUs. build/wheel/gpus.py decides that, and writes the settings."""

import functools
import json
import os
import subprocess
import sys
from types import SimpleNamespace
from typing import Any, Callable, Dict

_LIST = "TORCH_CUDA_ARCH_LIST"


def pose_as_gpus(cuda: Any, capabilities: Any) -> None:
    """Answers a build script's questions with the GPUs that are being built for. torch itself gets the truth."""

    def properties(device: Any = None) -> SimpleNamespace:
        index = device if isinstance(device, int) else getattr(device, "index", None)
        major, minor, *gfx = capabilities[index if isinstance(index, int) else 0]
        if gfx:
            return SimpleNamespace(major=major, minor=minor, name="AMD " + gfx[0], gcnArchName=gfx[0])
        return SimpleNamespace(major=major, minor=minor, name="NVIDIA sm_{}{}".format(major, minor))

    def answer_outsiders(name: str, answer: Callable[..., Any]) -> None:
        truth = getattr(cuda, name)

        def answering(*arguments: Any, **options: Any) -> Any:
            asker = sys._getframe(1).f_globals.get("__name__") or ""
            return (truth if asker.partition(".")[0] == "torch" else answer)(*arguments, **options)

        setattr(cuda, name, answering)

    answer_outsiders("is_available", lambda: True)
    answer_outsiders("device_count", lambda: len(capabilities))
    answer_outsiders("current_device", lambda: 0)
    answer_outsiders("get_device_properties", properties)
    answer_outsiders("get_device_name", lambda device=None: properties(device).name)
    answer_outsiders(
        "get_device_capability", lambda device=None: (properties(device).major, properties(device).minor)
    )


def list_for_other_programs(listed: str) -> None:
    """CMake looks for GPUs by itself, so it gets the list. Python scripts must not see it: some choose otherwise then."""
    if os.environ.get(_LIST, listed) != listed:
        return
    os.environ.pop(_LIST, None)
    os.putenv(_LIST, listed)
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_with_list(self: Any, *arguments: Any, **options: Any) -> None:
        if options.get("env") is not None:
            options["env"] = {_LIST: listed, **options["env"]}
        start(self, *arguments, **options)

    subprocess.Popen.__init__ = start_with_list  # type: ignore[method-assign]


def _note(text: str) -> None:
    with open(os.path.join(os.environ["EXTSMITH_BUILD_STATE"], "events"), "a") as events:
        events.write(json.dumps({"note": text}) + "\n")


def _supply_arch_flags(helpers: Any, settings: Dict[str, Any]) -> None:
    """Where torch finds no GPU, finds others than the posed ones, or refuses the list."""
    of_torch = helpers._get_cuda_arch_flags

    def arch_flags(*arguments: Any, **options: Any) -> Any:
        listed = os.environ.get(_LIST, "")
        asks_the_machine = listed in ("", "native")
        try:
            flags = of_torch(*arguments, **options)
        except (IndexError, ValueError, RuntimeError, AssertionError):
            if not asks_the_machine:
                _note("torch does not accept {}={}; giving nvcc the wanted targets".format(_LIST, listed))
            return list(settings["nvcc_flags"])
        return list(settings["nvcc_flags"]) if flags and asks_the_machine and settings["posed"] else flags

    helpers._get_cuda_arch_flags = arch_flags


def _watch_for_kernels(helpers: Any, mark: str) -> None:
    """Creates the file `mark` once the script declares an extension with kernels."""
    declare = helpers.CUDAExtension

    @functools.wraps(declare)
    def declare_and_mark(*arguments: Any, **options: Any) -> Any:
        extension = declare(*arguments, **options)
        if any(str(source).endswith((".cu", ".hip")) for source in extension.sources):
            open(mark, "w").close()
        return extension

    helpers.CUDAExtension = declare_and_mark


def install(settings: Dict[str, Any]) -> Dict[str, Callable[[Any], None]]:
    """Returns what to do once torch's modules are imported."""

    def adjust_helpers(helpers: Any) -> None:
        _watch_for_kernels(helpers, settings["kernels_mark"])
        if settings["hidden"]:
            vars(helpers).update(CUDA_HOME=None, ROCM_HOME=None)
        if settings["nvcc_flags"] and hasattr(helpers, "_get_cuda_arch_flags"):
            _supply_arch_flags(helpers, settings)

    actions: Dict[str, Callable[[Any], None]] = {"torch.utils.cpp_extension": adjust_helpers}
    if settings["posed"]:
        actions["torch"] = lambda torch: pose_as_gpus(torch.cuda, settings["posed"])
    if settings["list_for_other_programs"]:
        list_for_other_programs(settings["list_for_other_programs"])
    return actions

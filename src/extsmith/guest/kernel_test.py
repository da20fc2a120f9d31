"""Runs a note's `kernel_test`. Usage: kernel_test.py REQUEST.json RESULT.json [--wait]"""

import sys

if __name__ == "__main__" and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]  # this folder's modules could hide the project's

import faulthandler
import importlib.machinery
import importlib.util
import json
import os
import site
import traceback
from typing import Any, Dict, List

_MAX_SECONDS = 300


class SkippedError(Exception):
    pass


class WrongValuesError(Exception):
    pass


def compare(actual: Any, expected: Any, tolerance: float = 1e-3) -> None:
    """`tolerance` bounds the norm of the difference, relative to the norm of `expected`."""
    actual, expected = (tensor.detach().cpu().double() for tensor in (actual, expected))
    if actual.shape != expected.shape:  # more likely a changed interface than a wrong kernel
        raise TypeError(f"the result has shape {list(actual.shape)}, not {list(expected.shape)}")
    error = float((actual - expected).norm() / expected.norm().clamp(min=1e-12))
    if not error <= tolerance:  # true for NaN too
        raise WrongValuesError(
            f"its result differs from torch's by {error:.1%}, and {tolerance:.1%} is allowed"
        )


def library(name: str) -> Any:
    """Imports PACKAGE.LIBRARY without its package, whose own imports may need much else."""
    package, *folders, _ = name.split(".")
    found = importlib.util.find_spec(package)
    tops = (found and found.submodule_search_locations) or []
    spec = importlib.machinery.PathFinder.find_spec(name, [os.path.join(top, *folders) for top in tops])
    if not spec or not spec.loader:
        raise ModuleNotFoundError(f"No module named {name!r}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _select_gpu(torch: Any, usable: List[str]) -> str:
    """Makes a usable GPU the current one. Returns why there is none, or else an empty text."""
    reason = "this machine has no GPU that it was built for"
    for index in range(torch.cuda.device_count() if usable else 0):
        try:
            found = torch.cuda.get_device_properties(index)
            name = found.gcnArchName.split(":")[0] if torch.version.hip else f"{found.major}.{found.minor}"
            if name in usable:
                torch.cuda.set_device(index)
                torch.ones(1, device="cuda").item()
                return ""
        except RuntimeError as error:
            reason = "torch cannot use the GPU: " + str(error).partition("\n")[0]
    return reason


def run(code: str, usable: List[str]) -> Dict[str, str]:
    torch = importlib.import_module("torch")
    no_gpu = _select_gpu(torch, usable)

    def require_gpu() -> None:
        if no_gpu:
            raise SkippedError(no_gpu)

    status, detail = "passed", ""
    names = {"torch": torch, "compare": compare, "library": library, "require_gpu": require_gpu}
    try:
        torch.manual_seed(0)
        exec(code, dict(names, device="cpu" if no_gpu else "cuda"))
    except SkippedError as error:
        status, detail = "skipped", str(error)
    except Exception as error:
        traceback.print_exc()
        first_line = str(error).partition("\n")[0][:200]
        if isinstance(error, WrongValuesError):
            status, detail = "wrong", first_line
        elif "out of memory" in first_line or "ALLOC_FAILED" in first_line:
            status, detail = "skipped", "the GPU has no free memory"
        else:
            status, detail = "error", f"{type(error).__name__}: {first_line}"
    return {"status": status, "detail": detail, "device": "cpu" if no_gpu else "gpu"}


def main(request_file: str, result_file: str) -> None:
    if "--wait" in sys.argv:  # see pipeline/early_start.py
        sys.argv.remove("--wait")
        importlib.import_module("torch")
        if not os.read(0, 1):
            return
    faulthandler.dump_traceback_later(_MAX_SECONDS, exit=True)
    with open(request_file, encoding="utf-8") as stream:
        request = json.load(stream)
    if request["site"]:
        sys.path.insert(0, request["site"])
        site.addsitedir(request["site"])
    result = run(request["code"], request["gpus"])
    with open(result_file, "w", encoding="utf-8") as stream:
        json.dump(result, stream)
    sys.stdout.flush()
    os._exit(0)  # torch's own clean-up takes a noticeable time


if __name__ == "__main__":
    main(*sys.argv[1:3])

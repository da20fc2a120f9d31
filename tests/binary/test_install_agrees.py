"""`install` and `inspect` apply the same rules to a wheel."""

import pytest
from binary_support import C10, IN_EVERY_TORCH, IN_NO_TORCH, SUFFIX, calling, library, module, wheel
from support import extension_project, module_source


@pytest.mark.parametrize(
    ("symbol", "dependency", "code"),
    [
        (IN_NO_TORCH, None, "torch-abi-mismatch"),
        ("_Z6kernelPf", None, "source-error"),
        ("helper", "libc10_hip.so", "torch-without-gpu-support"),
        ("helper", "libhelper.so.1", "shared-library-not-found"),
    ],
)
def test_both_name_the_same_cause(target, tmp_path, symbol, dependency, code):
    flags = (
        [library(tmp_path / dependency, "void helper(void) {}", f"-Wl,-soname,{dependency}")]
        if dependency
        else []
    )
    extension = library(tmp_path / "_C.so", module("_C", symbol), *C10, *flags)
    file = wheel(tmp_path, {"sample/__init__.py": "from . import _C", f"sample/_C{SUFFIX}": extension})

    (inspected,) = target.extsmith("inspect", "--json", file, status=1).json["packages"][0]["causes"]
    (installed,) = target.install(file, status=1).json["causes"]

    assert installed["code"] == inspected["code"] == code
    assert installed["summary"] == f"sample: {inspected['summary']}"


def test_a_build_that_does_not_load_gets_the_same_cause(target, tmp_path):
    files = {"module.cpp": module_source("_C", "nowhere()", before="int nowhere();")}

    (cause,) = target.install(extension_project(tmp_path / "p", files=files), status=1).json["causes"]

    assert cause["code"] == "source-error" and "sample: nothing defines nowhere" in cause["summary"]


def test_a_wheel_that_loads_is_installed_even_if_inspect_cannot_tell(target, tmp_path):
    helper = library(tmp_path / "libhelper.so.1", "void helper(void) {}", "-Wl,-soname,libhelper.so.1")
    start = f"import ctypes\nctypes.CDLL({str(helper)!r})\nfrom . import _C"
    extension = library(tmp_path / "_C.so", module("_C", "helper", IN_EVERY_TORCH), *C10, helper)
    file = wheel(tmp_path, {"sample/__init__.py": start, f"sample/_C{SUFFIX}": extension})

    target.extsmith("inspect", file, status=1)
    target.install(file)


def test_a_build_may_ship_a_library_that_inspect_calls_optional(target, tmp_path):
    packaging = """
import functools
setup = functools.partial(setup, package_data={"sample": ["*.so"]})
"""
    project = extension_project(tmp_path / "p", before=packaging)
    library(project / "sample/ops_cuda121.so", calling(IN_EVERY_TORCH), *C10)
    library(project / "sample/ops_cuda118.so", calling(IN_NO_TORCH), *C10)

    assert any("ops_cuda118.so cannot be loaded" in text for text in target.install(project).json["warnings"])

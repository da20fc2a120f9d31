"""Only headers that are known to be of torch, pybind11, Python, the standard library or CUDA may be pruned."""

import subprocess
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import write_files

from extsmith.compile.fast.pruning.libraries import LibraryHeaders
from extsmith.compile.line_markers import headers_in

TORCH = Path(find_spec("torch").origin).parent
# One folder for all, as /usr/include or a conda prefix can be.
THEIRS = [
    *("stdc-predef.h", "stdio.h", "bits/types.h", "cuda_runtime_api.h", "cuda_fp16.hpp", "cuda/std/tuple"),
    *("cccl/thrust/complex.h", "pybind11/detail/common.h", "pybind11/stl.h"),
    *("python3.11/pythonrun.h", "python3.11/cpython/object.h", "c++/12/bits/stl_algo.h", "c++/12/vector"),
]
OTHERS = [
    *(
        "cereal/cereal.hpp",
        "boost/math.h",
        "eigen3/Eigen/Core",
        "registry.h",
        "cuda_utils.h",
        "cuda/api/all.hpp",
    ),
    *("sys/capability.h", "tbb/tbb.h", "pybind11/own_casters.h", "pybind11_json/json.hpp", "mine/stdio.h"),
    *("python3.11/greenlet/greenlet.h", "python3.11/sip.h", "c++/12/vendor/vector", "torch/library.h"),
]


def test_a_shared_folder_proves_nothing(tmp_path):
    write_files(tmp_path, dict.fromkeys(THEIRS + OTHERS, ""))
    libraries = LibraryHeaders(str(TORCH))
    assert [name for name in THEIRS + OTHERS if libraries.name_of(f"{tmp_path}/{name}")] == THEIRS


def test_a_well_known_name_proves_nothing(tmp_path):
    assert not LibraryHeaders(str(TORCH)).name_of(str(write_files(tmp_path, {"math.h": ""}) / "math.h"))


@pytest.mark.parametrize("name", ["fmt/format.h", "google/protobuf/message.h", "ATen/../dnnl.hpp"])
def test_what_torch_bundles_is_not_torchs(name):
    assert not LibraryHeaders(str(TORCH)).name_of(f"{TORCH}/include/{name}")


def test_the_common_headers_are_all_known():
    """One that is not would be kept whole in every file."""
    source = "#include <pybind11/stl.h>\n#include <c10/util/Half.h>\n#include <thread>\n"
    command = [
        "g++",
        "-std=c++20",
        f"-I{TORCH}/include",
        f"-I{sysconfig.get_path('include')}",
        "-xc++",
        "-E",
        "-",
    ]
    headers = headers_in(subprocess.check_output(command, input=source, text=True))
    libraries = LibraryHeaders(str(TORCH))
    assert [name for name in headers if not libraries.name_of(name) and "pyconfig" not in name] == []

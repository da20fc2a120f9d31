"""A real nvcc 11.8 from a loopback server with the layout of NVIDIA's archives, which is filled from Debian's."""

from contextlib import closing

import pytest
from support import Target, extension_project, module_source
from toolkits import ArchiveServer, debian_nvcc, relabel

from extsmith.knowledge.versions import cuda_release
from extsmith.probe.cuda import probe_toolkit
from extsmith.probe.discover import Candidate

pytestmark = pytest.mark.real

KERNEL = """
#include <cuda_fp16.h>
#include <cuda/std/type_traits>
{include}
__global__ void halve(__half* values) {{ values[0] = __float2half(0.5f); }}
extern "C" int part() {{ return {value}; }}
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return debian_nvcc(tmp_path_factory.mktemp("nvcc"))


def test_the_table_agrees_with_the_toolkit(home):
    toolkit, row = probe_toolkit(Candidate(home / "bin/nvcc", "PATH")), cuda_release((11, 8))
    assert (toolkit.newest_gcc, toolkit.newest_clang, toolkit.archs) == (
        row.newest_gcc,
        row.newest_clang,
        row.archs,
    )


def fill(server, home):
    """Each file goes where NVIDIA's own archives have it."""
    left = {str(path.relative_to(home)): path for path in (home / "include").iterdir()}

    def component(name, *patterns):
        paths = [path for pattern in patterns for path in home.glob(pattern)]
        files = {str(path.relative_to(home)).replace("lib64", "lib"): path for path in paths}
        for each in files:
            left.pop(each, None)
        server.add(name, files)

    component(
        "cuda_nvcc",
        "bin/[!c]*",
        "bin/c[ru][td]*",
        "nvvm/bin",
        "nvvm/libdevice",
        "include/crt",
        "include/fatb*",
    )
    component("cuda_cccl", "include/cub", "include/cuda", "include/nv", "include/thrust")
    for library in ("cublas", "cusparse", "cusolver", "curand"):
        component(f"lib{library}", f"include/{library}*", f"lib64/stubs/lib{library}*")
    component("cuda_cudart", *left, "lib64/libcuda[rd]*", "lib64/libculibos.a", "lib64/stubs/libcuda.so")


def project(folder, value, include=""):
    files = {
        "module.cpp": module_source("_C", "part()", before='extern "C" int part();'),
        "kernel.cu": KERNEL.format(value=value, include=include),
    }
    return extension_project(
        folder, files=files, extensions='CUDAExtension("sample._C", ["module.cpp", "kernel.cu"])'
    )


def test_nvcc_is_provisioned_with_a_gcc_that_it_accepts_and_then_serves_offline(home, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    target = relabel(Target(tmp_path / "target"), cuda="11.7")  # the server has only 11.8
    with closing(ArchiveServer(tmp_path / "served")) as server:
        fill(server, home)

        def install(source, *options):
            server.requests.clear()
            arguments = (source, "--arch", "7.5", "--managed-tools", *options)
            return target.install(*arguments, EXTSMITH_CUDA_MIRROR=server.url).package

        package = install(project(tmp_path / "a", "CUDART_VERSION"))
        archives = [path.partition("/")[0] for path in server.requests if path.endswith(".xz")]
        assert archives == ["cuda_nvcc", "cuda_cudart", "cuda_cccl"]
        assert package["gpu_code"] == ["sm_75"] and package["built_for"]["cuda"] == "11.8.89"
        assert package["built_for"]["compiler"].startswith("gcc 11.")
        assert target.evaluate("import sample; print(sample.answer())") == "11080"

        with_cublas = project(tmp_path / "b", "CUBLAS_VER_MAJOR", "#include <cublas_v2.h>")
        install(with_cublas)
        assert [path.partition("/")[0] for path in server.requests[1:]] == ["libcublas"]

        install(with_cublas, "--offline", "--rebuild")
        assert not server.requests
        assert target.evaluate("import sample; print(sample.answer())") == "11"

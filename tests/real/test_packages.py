"""Real releases from PyPI against real torches. The environments are kept in .envs/ between runs."""

import pytest
from support import module_source, target_with, write_files

from extsmith.toolchain.conda import CondaForge

pytestmark = pytest.mark.real


def test_torch_scatter_with_gcc_7_in_cc_and_cxx(target, tmp_path):
    conda = CondaForge(tmp_path / "packages")
    conda.install(conda.solve(["gxx_impl_linux-64=7.5"]), tmp_path / "gcc7")
    gcc = tmp_path / "gcc7/bin/x86_64-conda-linux-gnu"

    result = target.install("torch-scatter==2.1.2", CC=f"{gcc}-gcc", CXX=f"{gcc}-g++")

    assert any("not using CXX" in note for note in result.json["notes"])
    call = "torch_scatter.scatter_max(torch.tensor([1., 5., 3., 2.]), torch.tensor([0, 0, 1, 1]))"
    assert (
        target.evaluate(f"import torch, torch_scatter; print([t.tolist() for t in {call}])")
        == "[[5.0, 3.0], [1, 2]]"
    )


@pytest.mark.parametrize(
    ("torch", "release", "cuda"),
    [
        ("2.14.1", "torchsort==0.1.10", "13."),
        ("2.14.1", "warp-rnnt==0.7.0", "13."),
        ("2.4.1", "torchsort==0.1.10", "12."),
    ],
)
def test_cuda_code_for_a_named_architecture(tmp_path, torch, release, cuda):
    target = target_with(torch, tmp_path / "target")

    package = target.install(release, "--arch", "9.0").package

    assert package["gpu_code"] == ["sm_90"] and package["built_for"]["cuda"].startswith(cuda)
    if release.startswith("torchsort"):
        call = "torchsort.soft_rank(torch.tensor([[8., 0., 5.]])).tolist()"
        assert (
            target.evaluate(f"import torch, torchsort, torchsort.isotonic_cuda; print({call})")
            == "[[3.0, 1.0, 2.0]]"
        )


@pytest.mark.parametrize("torch", ["2.14.1", "2.4.1"])
def test_cmake_finds_a_cuda_torch_with_a_partial_toolkit(tmp_path, torch):
    files = {
        "pyproject.toml": """
            [build-system]
            requires = ["scikit-build-core", "torch"]
            build-backend = "scikit_build_core.build"
            [project]
            name = "sample"
            version = "1"
        """,
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.18)
            project(sample LANGUAGES CXX CUDA)
            find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
            find_package(Torch REQUIRED)
            Python_add_library(sample MODULE module.cpp kernel.cu)
            target_link_libraries(sample PRIVATE ${TORCH_LIBRARIES})
            install(TARGETS sample DESTINATION .)
        """,
        "module.cpp": module_source("sample", "part()", before="int part();"),
        "kernel.cu": "__global__ void kernel(float* values) { values[0] = 1; }\nint part() { return 7; }",
    }
    target = target_with(torch, tmp_path / "target")

    package = target.install(write_files(tmp_path / "p", files), "--arch", "8.6").package

    assert package["gpu_code"] == ["sm_86"]
    assert target.evaluate("import torch, sample; print(sample.answer())") == "7"

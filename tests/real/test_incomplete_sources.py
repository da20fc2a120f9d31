"""torch-sparse from an archive with an empty submodule, and small CUDA projects with the faults of two large ones."""

import shutil
import subprocess
import sys

import pytest
from support import commit_all, git, module_source, snapshot, target_with, write_files

from extsmith.fetch.pip_settings import PipSettings
from extsmith.fetch.sources import SourceFetcher
from extsmith.fetch.specs import parse_spec
from extsmith.model.environment import Python
from extsmith.system.cache import Cache
from extsmith.toolchain.conda import CondaForge

pytestmark = pytest.mark.real

SPARSE_OPERATIONS = """
import torch
from torch_sparse import SparseTensor
torch.manual_seed(0)
dense = torch.rand(40, 40) * (torch.rand(40, 40) < 0.2)
matrix, other = SparseTensor.from_dense(dense), torch.rand(40, 5)
assert torch.allclose(matrix @ other, dense @ other, atol=1e-5)

starts, sources, _ = matrix.csc()
seeds = torch.tensor([3, 17])
for most in (2, -1):
    nodes, rows, columns, _ = torch.ops.torch_sparse.neighbor_sample(starts, sources, seeds, [most], False, True)
    for place, seed in enumerate(seeds):
        neighbours, sampled = set(dense[:, seed].nonzero().flatten().tolist()), nodes[rows[columns == place]].tolist()
        assert len(neighbours) > 2 and set(sampled) <= neighbours
        assert len(set(sampled)) == len(sampled) == (2 if most == 2 else len(neighbours))
print("right")
"""


def test_torch_sparse_with_an_empty_submodule(target, tmp_path):
    fetcher = SourceFetcher(
        PipSettings(Python()), Python(version=sys.version_info[:3]), Cache(tmp_path / "cache")
    )
    folder = fetcher.fetch(parse_spec("torch-sparse==0.6.18"), tmp_path / "unpacked").top
    shutil.rmtree(folder / "third_party/parallel-hashmap")
    (folder / "third_party/parallel-hashmap").mkdir()
    before = snapshot(folder)

    result = target.install(".", cwd=folder)

    assert snapshot(folder) == before
    assert any("parallel-hashmap from torch_sparse-0.6.18.tar.gz" in note for note in result.json["notes"])
    assert any("Run: extsmith install torch-scatter" in warning for warning in result.json["warnings"])
    target.install("torch-scatter")
    assert target.evaluate(SPARSE_OPERATIONS) == "right"


BINDINGS = """
import os, re, subprocess, torch
from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CUDAExtension
if not torch.cuda.is_available():
    raise OSError("Unknown compute capability")
release = re.search(r"release (\\S+),", subprocess.check_output([CUDA_HOME + "/bin/nvcc", "-V"], text=True))[1]
if release != torch.version.cuda:
    raise RuntimeError("This is a version of CUDA that does not match the version used to compile PyTorch")
top = os.path.abspath("../..")
extension = CUDAExtension("sample_bindings._C", ["module.cpp", "../../src/kernel.cu"], libraries=["cuda"],
                          include_dirs=[top + "/dependencies/paths"])
setup(name="sample", version="1", packages=["sample"], ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""


def test_bindings_in_a_repository_that_need_a_newer_gcc_libcuda_and_torchs_very_cuda(tmp_path):
    conda = CondaForge(tmp_path / "packages")
    conda.install(conda.solve(["gxx_impl_linux-64=7.5"]), tmp_path / "gcc7")
    gcc = tmp_path / "gcc7/bin/x86_64-conda-linux-gnu"
    paths = '#include <filesystem>\ninline int length() { return std::filesystem::path("a/bc").stem().string().size(); }\n'
    commit_all(write_files(tmp_path / "paths", {"paths.h": paths}))
    files = {
        "bindings/torch/setup.py": BINDINGS,
        "bindings/torch/module.cpp": module_source(
            "_C", "part() + !cuInit(0)", "#include <cuda.h>\nint part();"
        ),
        "bindings/torch/sample/__init__.py": "raise OSError('Unknown compute capability')\n",
        "src/kernel.cu": '#include "paths.h"\n__global__ void kernel() {}\nint part() { return length(); }\n',
    }
    project = write_files(tmp_path / "project", files)
    git(project, "init", "--quiet")
    git(project, "submodule", "add", "--quiet", "../paths", "dependencies/paths")
    commit_all(project)
    target = target_with("2.1.2", tmp_path / "target")
    if shutil.which("nvidia-smi") and not subprocess.run(["nvidia-smi"], capture_output=True).returncode:
        pytest.skip("this is about a machine with no GPU")

    spec = f"git+{project.as_uri()}#subdirectory=bindings/torch"
    result = target.install(spec, "--arch", "7.5", CC=f"{gcc}-gcc", CXX=f"{gcc}-g++")

    assert result.package["gpu_code"] == ["sm_75"] and result.package["built_for"]["cuda"].startswith("12.1.")
    assert any("not using CXX" in note for note in result.json["notes"])
    assert any(
        "libraries load, but importing it needs a GPU" in warning for warning in result.json["warnings"]
    )

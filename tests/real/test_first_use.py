"""DeepSpeed and pykeops, on machines broken as their users' were. Old tools are kept in .envs/ between runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import Result, write_files
from toolkits import debian_nvcc

from extsmith.toolchain.conda import CondaForge

pytestmark = pytest.mark.real
ENVIRONMENTS = Path(__file__).parents[2] / ".envs"
_BUILD_TOOLS = re.compile(r".*(gcc|g\+\+|clang).*|cc|c\+\+|c[89]9.*|(llvm|cmake|ninja|hip).*|nvcc")

TRAIN = """
import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam
weights = torch.nn.Parameter(torch.tensor([1.0, -2.0]))
optimizer = DeepSpeedCPUAdam([weights], lr=0.25)
weights.square().sum().backward()
optimizer.step()
print([round(each, 4) for each in weights.tolist()])
"""
SEGMENT = """
import torch
from deepspeed.ops.op_builder import SparseAttnBuilder
op = SparseAttnBuilder().load(verbose=False)
print(op.__file__)
print([(width, blocks.tolist()) for width, blocks in op.sdd_segment(torch.ones(1, 2, 2).int(), 2)])
"""
ONE_WIDE_BLOCK = "[(2, [[0, 0, 0, 0], [0, 0, 1, 1], [0, 1, 0, 2], [0, 1, 1, 3]])]"
BINDINGS = "import pykeops; pykeops.test_torch_bindings()"


def from_conda(name, *specs, then=()):
    prefix = ENVIRONMENTS / name
    if not (prefix / "ready").exists():
        conda = CondaForge(ENVIRONMENTS / "packages")
        conda.install(conda.solve(list(specs)), prefix)
        if then:
            subprocess.run([prefix / "bin/python", "-m", "pip", "install", "--quiet", *then], check=True)
        (prefix / "ready").touch()
    return prefix


def links(folder, programs):
    folder.mkdir()
    for name, program in programs.items():
        (folder / name).symlink_to(program)
    return folder


def gcc(version, folder):
    prefix = from_conda(
        f"gcc-{version}", f"gxx_impl_linux-64={version}", "sysroot_linux-64=2.17", "libxcrypt"
    )
    drivers = {"gcc": "gcc", "cc": "gcc", "g++": "g++", "c++": "g++"}
    return links(
        folder, {name: prefix / f"bin/x86_64-conda-linux-gnu-{each}" for name, each in drivers.items()}
    )


class Machine:
    """A home of its own, and a PATH with no build tool but those that a test puts in front."""

    def __init__(self, folder, python):
        self.folder, self.python = folder, python
        others = {
            path.name: path for path in Path("/usr/bin").iterdir() if not _BUILD_TOOLS.fullmatch(path.name)
        }
        self.path = [python.parent, links(folder / "system", others)]
        self.hidden = []

    def call(self, *command, **variables):
        variables = {**os.environ, "PATH": os.pathsep.join(map(str, self.path)), **variables}
        variables |= {"HOME": str(self.folder), "TORCH_EXTENSIONS_DIR": str(self.folder / "extensions")}
        hide = "".join(f"mount --bind /dev/null {path} && " for path in self.hidden)
        apart = ["unshare", "-rm", "sh", "-c", f'{hide}exec "$@"', "sh"] if hide else []
        done = subprocess.run(
            [*apart, *command], cwd=self.folder, env=variables, capture_output=True, text=True, input=""
        )
        return Result(done.returncode, done.stdout, done.stderr)

    def extsmith(self, command, *arguments, status=0, **variables):
        result = self.call(
            sys.executable, "-m", "extsmith", command, "--python", self.python, *arguments, **variables
        )
        assert result.status == status, result.stdout + result.stderr
        return result

    def pip(self, *arguments, **variables):
        result = self.call(self.python, "-m", "pip", "install", "--no-cache-dir", *arguments, **variables)
        assert result.status == 0, result.stdout + result.stderr


@pytest.fixture
def machine_of_2020(tmp_path):
    base = from_conda("python-3.8-torch-1.7.1", "python=3.8", "pip", then=["torch==1.7.1", "numpy==1.19.5"])
    venv = [base / "bin/python", "-m", "venv", "--without-pip", "--system-site-packages", tmp_path / "env"]
    subprocess.run(venv, check=True)
    return Machine(tmp_path, tmp_path / "env/bin/python")


def test_deepspeed_cpu_adam_with_gcc_7(target, tmp_path):
    pip = [sys.executable, "-m", "pip", "--python", target.python, "install", "--quiet"]
    subprocess.run([*pip, "numpy", "deepspeed==0.20.3"], check=True)
    machine = Machine(write_files(tmp_path, {"train.py": TRAIN}), target.python)
    machine.path.insert(0, gcc("7.5", tmp_path / "gcc"))

    plain = machine.call("python", "train.py")
    assert plain.status == 1 and re.search(
        r"unrecognized command.line option .-std=c\+\+20", plain.stdout + plain.stderr
    )

    result = machine.extsmith("run", "--", "python", "train.py")
    assert "not using gcc 7.5.0" in result.stderr and result.stdout.splitlines()[-1] == "[0.75, -1.75]"


def test_deepspeed_sparse_attn_with_no_compiler_and_no_llvm_config(machine_of_2020):
    machine, asked = machine_of_2020, {"DS_BUILD_SPARSE_ATTN": "1"}
    machine.pip("tqdm", "tensorboardX==1.8", "protobuf<3.21", "ninja", "psutil")
    machine.pip("--no-deps", "--no-build-isolation", "deepspeed==0.3.10", **asked)
    assert "Unable to JIT load the sparse_attn op" in machine.call("python", "-c", SEGMENT).stderr

    at_first_use = machine.extsmith("run", "--", "python", "-c", SEGMENT)
    assert at_first_use.stdout.splitlines()[-1] == ONE_WIDE_BLOCK

    machine.extsmith("install", "--managed-tools", "--no-deps", "deepspeed==0.3.10", **asked)
    library, blocks = machine.call("python", "-c", SEGMENT).stdout.splitlines()[-2:]
    assert "site-packages/deepspeed/ops/sparse_attention/" in library and blocks == ONE_WIDE_BLOCK

    downloaded = machine.extsmith("run", "--managed-tools", "--", "llvm-config", "--version")
    assert re.fullmatch(r"\d+\.\d+\.\d+\s", downloaded.stdout) and "download llvm-config" in downloaded.stderr


def test_deepspeed_skipping_an_op_that_was_asked_for_is_a_failure(target):
    result = target.install("--no-deps", "deepspeed==0.20.3", status=1, DS_BUILD_FUSED_LAMB=1)
    assert result.code == "extension-not-built" and "fused_lamb" in result.json["causes"][0]["summary"]


@pytest.fixture(scope="session")
def nvcc_11(tmp_path_factory):
    return debian_nvcc(tmp_path_factory.mktemp("nvcc"))


@pytest.mark.parametrize("newer_one", [True, False], ids=["a newer one behind", "no newer one, and no gcc 9"])
def test_pykeops_with_cmake_3_16_first_on_path(machine_of_2020, nvcc_11, tmp_path, newer_one):
    machine, old_gcc = machine_of_2020, gcc("9.5", tmp_path / "gcc")
    old, new = (
        links(tmp_path / name, {"cmake": from_conda(f"cmake-{name}", f"cmake={name}") / "bin/cmake"})
        for name in ("3.16.3", "3.18.4")
    )
    machine.path[:0] = [old, *[new] * newer_one, old_gcc, nvcc_11 / "bin"]
    machine.pip("--no-deps", "pykeops==1.4.2")
    plain = machine.call("python", "-c", BINDINGS)
    assert (
        "CUDA_STANDARD is set to invalid value '17'" in plain.stderr and "ModuleNotFoundError" in plain.stderr
    )
    if not newer_one:
        machine.path.remove(old_gcc)
        machine.hidden = [path for path in ("/usr/bin/cmake", "/usr/local/bin/cmake") if os.path.exists(path)]
        if machine.call("true").status:
            pytest.skip("hiding the system's CMake needs user namespaces")

    # Its status is 1 since no toolkit fits this torch's own CUDA 10.2.
    remarks = "\n".join(machine.extsmith("doctor", "--json", status=1).json["projects"][0]["remarks"])
    assert f"cmake 3.16.3 at {old}/cmake is first on PATH, but the source needs CMake 3.18" in remarks
    assert (f"cmake 3.18.4 at {new}/cmake fits, and is shadowed" in remarks) == newer_one

    result = machine.extsmith("run", "--arch", "7.5", "--", "python", "-c", BINDINGS)

    assert "pyKeOps with torch bindings is working!" in result.stdout
    assert "moved the CMake cache" in result.stderr
    record = next(tmp_path.glob(".cache/pykeops-*/keops_hash.log")).read_text()
    assert re.findall(r"compiled on .* with (\S+) \((.*)\)", record)[-1][1].startswith("11.8")
    if newer_one:
        assert machine.extsmith("doctor", "--test", "--arch", "7.5", "--json", status=1).json["projects"][0][
            "tested"
        ]

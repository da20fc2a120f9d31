"""Old and new pip, and uv, with a CUDA torch on a machine whose only compiler is gcc 7."""

import subprocess
import sys
from pathlib import Path

import pytest
from real.test_first_use import Machine, gcc
from support import extension_project, module_source, target_with

pytestmark = pytest.mark.real
UV = Path(sys.executable).with_name("uv")
DECLARES_TORCH = '[build-system]\nrequires = ["setuptools", "torch"]\nbuild-backend = "setuptools.build_meta"'
KERNEL = "__global__ void fill(float* out) { out[threadIdx.x] = 1; }"


@pytest.mark.parametrize("through", ["run", "hook"])
@pytest.mark.parametrize("installer", ["pip==23.0", "pip", "uv"])
def test_a_cpu_and_a_cuda_extension(tmp_path, installer, through):
    target = target_with("2.14.1", tmp_path / "env")
    subprocess.run([UV, "pip", "install", "--quiet", "--python", target.python, installer], check=True)
    machine = Machine(tmp_path, target.python)
    machine.path.insert(0, gcc("7.5", tmp_path / "gcc"))
    on_cpu = extension_project(tmp_path / "cpu", "on_cpu")
    on_gpu = extension_project(
        tmp_path / "gpu",
        "on_gpu",
        {"module.cu": module_source("_C", "43", KERNEL), "pyproject.toml": DECLARES_TORCH},
        extensions='CUDAExtension("on_gpu._C", ["module.cu"])',
    )
    words = ["uv", "pip"] if installer == "uv" else ["pip"]
    before = target.contents

    if through == "run":
        active = {"VIRTUAL_ENV": str(target.folder)}
        result = machine.extsmith("run", "--arch", "9.0", "--", *words, "install", on_cpu, on_gpu, **active)
    else:
        machine.extsmith("hook", "install")
        result = machine.call("python", "-m", *words, "install", on_cpu, on_gpu, EXTSMITH_ARCH="9.0")
        assert result.status == 0, result.stdout + result.stderr
        machine.extsmith("hook", "remove")

    assert target.evaluate("import on_cpu, on_gpu; print(on_cpu.answer(), on_gpu.answer())") == "42 43"
    inspected = target.extsmith("inspect", "--arch", "9.0", "on_gpu")
    assert "sm_90" in inspected.stdout
    added = {name.partition("-")[0] for name in target.contents if name not in before}
    assert added == {"on_cpu", "on_gpu"}
    # HOME is this folder, so the installers' caches are in it.
    assert sum(file.stat().st_size for file in tmp_path.glob(".cache/**/*") if file.is_file()) < 20e6

"""A wrong list of GPU targets is answered with the correction of the list, wherever it came from."""

from dataclasses import replace
from pathlib import Path

import pytest

from extsmith.model.arch import Arch
from extsmith.model.environment import Compiler, Environment, Gpu, Hip, Program, Toolkit, Torch
from extsmith.model.errors import ExtsmithError
from extsmith.system.settings import load_settings
from extsmith.toolchain.archs import ANY_EXTENSION, with_gpu_needs
from extsmith.toolchain.select import chooser_for

CUDA_LIST, ROCM_LIST = "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH"
TORCHES = {
    "cpu": Torch(version=(2, 13), variant="cpu"),
    "cu118": Torch(version=(2, 4), variant="cuda", cuda=(11, 8)),
    "cu128": Torch(version=(2, 8), variant="cuda", cuda=(12, 8)),
    "cu130": Torch(version=(2, 14), variant="cuda", cuda=(13, 0)),
    "rocm": Torch(version=(2, 4), variant="rocm", rocm=(6, 1)),
}


@pytest.fixture
def choose(monkeypatch):
    def run(torch, where, value, options=(), **more):
        if where != "--arch":
            monkeypatch.setenv(where, value)
        settings = load_settings({"arch": value if where == "--arch" else None, **dict(options)})
        machine = Environment(
            torch=TORCHES[torch],
            compilers=(Compiler(name="gcc", version=(11, 4), path=Path("/g++")),),
            tools=(Program(name="ninja", version=(1, 11), path=Path("/ninja")),),
            hips=(Hip(version=(6, 1), path=Path("/hipcc"), targets=("gfx90a", "gfx1290")),),
        )
        machine = replace(machine, **more)
        needs, notes = with_gpu_needs(ANY_EXTENSION, machine, settings)
        return chooser_for(machine, needs, settings).ranked()[0], notes

    return run


@pytest.mark.parametrize("torch", TORCHES)
@pytest.mark.parametrize("value", ["gfx9999", "gfx123", "gfx1199", "gfx999", "12.4", "9.9", "9.0f", "mi300"])
def test_an_unknown_target_is_a_mistake_in_the_option(choose, torch, value):
    with pytest.raises(ExtsmithError) as error:
        choose(torch, "--arch", value)
    cause = error.value.causes[0]
    assert cause.code == "setting-malformed" and "--arch" in cause.summary and value in cause.summary
    assert not any("install" in fix.summary.lower() for fix in cause.fixes)


@pytest.mark.parametrize(
    ("torch", "where", "value", "code"),
    [
        ("cu130", "--arch", "gfx90a", "torch-without-gpu-support"),
        ("rocm", "--arch", "8.6", "torch-without-gpu-support"),
        ("cpu", "--arch", "8.6", "torch-without-gpu-support"),
        ("cu130", CUDA_LIST, "gfx90a", "setting-malformed"),
        ("cu130", CUDA_LIST, "8.6;12.4", "setting-malformed"),
        ("rocm", ROCM_LIST, "8.6", "setting-malformed"),
        ("rocm", ROCM_LIST, "mi300", "setting-malformed"),
        ("rocm", ROCM_LIST, "gfx1199", "setting-malformed"),
        ("rocm", "--arch", "gfx90a,gfx950", "rocm-toolkit-problem"),
        ("cu130", "--arch", "7.0,8.6", "arch-unknown-to-toolchain"),
        ("cu130", CUDA_LIST, "7.0", "arch-unknown-to-toolchain"),
        ("cu118", "--arch", "9.0a", "arch-unknown-to-toolchain"),
    ],
)
def test_the_first_fix_is_to_the_list(choose, torch, where, value, code):
    with pytest.raises(ExtsmithError) as error:
        choose(torch, where, value)
    cause = error.value.causes[0]
    assert cause.code == code and where in cause.fixes[0].summary


@pytest.mark.parametrize(
    ("torch", "where", "value", "built"),
    [
        ("cu130", "--arch", "8.6,gfx90a", "8.6"),
        ("rocm", "--arch", "3.5,gfx90a", "gfx90a"),
        ("rocm", "--arch", "gfx1290", "gfx1290"),  # newer than the table, and known to this ROCm
        ("rocm", CUDA_LIST, "8.6", "gfx90a"),
        ("cpu", CUDA_LIST, "8.6", ""),
    ],
)
def test_what_is_for_another_torch_is_passed_over(choose, torch, where, value, built):
    assert " ".join(map(str, choose(torch, where, value)[0].targets)) == built


def test_an_installed_nvcc_may_know_more_than_the_table(choose):
    newer = Toolkit(version=(13, 9), path=Path("/nvcc"), archs=(Arch(14, 0),))
    assert choose("cu130", "--arch", "14.0", toolkits=(newer,))[0].toolkit == newer


def test_a_suffix_decides_the_toolkit(choose):
    assert [choose("cu128", "--arch", name)[0].toolkit.version for name in ("10.0a", "10.0f")] == [
        (12, 8),
        (12, 9),
    ]


def test_an_exported_list_loses_what_torchs_cuda_has_dropped(choose):
    toolchain, notes = choose("cu130", CUDA_LIST, "7.0 8.0 9.0+PTX")
    assert list(map(str, toolchain.archs)) == ["8.0", "9.0+PTX"] and "not using 7.0" in notes[0]
    for stricter in ({"options": {"strict": True}}, {"gpus": (Gpu(arch=Arch(7, 0)),)}):
        with pytest.raises(ExtsmithError, match=r"7\.0 was dropped"):
            choose("cu130", CUDA_LIST, "7.0 8.0", **stricter)

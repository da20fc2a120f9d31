"""Which targets an nvcc command gets. test_nvcc.py checks the reading of flags against nvcc."""

import random

import pytest

from extsmith.compile.archs import plan_for
from extsmith.model.arch import Arch
from extsmith.model.environment import Gpu
from extsmith.probe import gpus

CUDA_13 = [
    Arch.parse(code) for code in ["75", "80", "86", "87", "89", "90", "100", "103", "110", "120", "121"]
]


def gencode(codes):
    return " ".join(f"-gencode=arch=compute_{code.partition('_')[2]},code={code}" for code in codes.split())


def plan(given, wanted, source="option"):
    return plan_for(["-c", "k.cu", *given.split()], [*map(Arch.parse, wanted.split())], CUDA_13, source)


def built(*arguments):
    return ", ".join(map(str, plan(*arguments).first))


@pytest.fixture(autouse=True)
def gpus_here(monkeypatch):
    here = []
    monkeypatch.setattr(gpus, "probe_driver", lambda: gpus.Driver(gpus=tuple(here)))
    return here


@pytest.mark.parametrize(
    ("given", "wanted", "expected"),
    [
        ("-arch=compute_50", "9.0", "sm_90"),
        ("-I/home/research", "8.6+PTX", "sm_86, compute_86"),
        ("-arch native", "8.0", "sm_80"),
        ("-arch=sm_86", "8.6", "sm_86, compute_86"),
        ("-arch=sm_86", "7.5 8.6", "sm_86, compute_86, sm_75"),
        ("-arch=sm_80", "9.0", "sm_80, compute_80, sm_90 from compute_80"),
        ("-arch=all-major", "8.6", "sm_80"),
        ("-arch=all", "8.6 12.1", "sm_86, sm_121"),
        (
            "-gencode arch=compute_60,code=[sm_60,compute_60] -gencode code=sm_80,arch=compute_80",
            "8.6",
            "sm_80",
        ),
        ("--gpu-architecture compute_75 --gpu-code=sm_75,sm_86", "8.9", "sm_86 from compute_75"),
        (gencode("sm_75 sm_80 sm_90"), "9.0", "sm_90"),
        (gencode("sm_80"), "8.0 9.0", "sm_80, sm_90"),
        (gencode("sm_80 sm_87 sm_90"), "8.9", "sm_80"),  # a Jetson's code is for it alone
        (gencode("sm_80"), "8.7", "sm_87"),
        (gencode("sm_90a"), "8.0 9.0", "sm_90a"),
        (gencode("sm_90a"), "8.0", "sm_90a"),
        (gencode("sm_80 sm_90a"), "9.0", "sm_90a"),
        (gencode("sm_90 sm_90a"), "9.0", "sm_90, sm_90a"),
        (gencode("compute_90a"), "8.0 9.0+PTX", "compute_90a, sm_90a"),
        (gencode("sm_80 compute_90a"), "8.0 9.0+PTX", "sm_80, compute_90a, sm_90a, compute_90"),
        (gencode("sm_80 sm_90 sm_100a"), "9.0+PTX", "sm_90, sm_100a, compute_90"),
        (gencode("sm_90"), "9.0a", "sm_90a"),
        (gencode("sm_100"), "10.0f", "sm_100f"),
        (gencode("sm_90 sm_100f sm_120"), "10.3", "sm_100f"),
        (gencode("sm_100a sm_103a sm_120a"), "10.0f", "sm_100a, sm_103a"),
        (gencode("sm_80 sm_90") + " -dc", "9.0", "sm_80, sm_90"),
        (gencode("sm_70 lto_70") + " -dc", "8.0", "sm_80"),
        (gencode("sm_80 lto_80") + " -dc", "7.5", "sm_80, lto_80, sm_75, lto_75"),
    ],
)
def test_targets_for_named_gpus(given, wanted, expected):
    assert built(given, wanted) == expected


def test_only_the_option_overrides_the_projects_choice(gpus_here):
    gpus_here.append(Gpu(arch=Arch(9, 0)))
    listed = gencode("sm_80 sm_90 sm_120")

    assert built(listed, "8.0", "option") == "sm_80"
    assert built(listed, "8.0", "variable") == "sm_80, sm_90"
    assert built(listed, "7.5 8.0", "default") == "sm_80, sm_90, sm_120"
    assert built(gencode("sm_90"), "9.0a", "variable") == "sm_90"
    assert (built("", "9.0", "machine"), built("", "9.0", "jit")) == ("", "sm_90")
    assert built("", "8.6", "variable") == ""  # the default of nvcc has PTX for every GPU


def test_a_list_set_in_the_shell_keeps_its_targets(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0 9.0")
    assert built(gencode("sm_75 sm_80 sm_90"), "9.0") == "sm_80, sm_90"


@pytest.mark.parametrize("given", ["-arch=sm80", "-code=sm_80", "-dlto -arch=sm_80"])
def test_a_command_that_cannot_be_improved_is_left_alone(given):
    assert plan(given, "9.0") is None


def code_run_by(gpu, targets):
    for kind in ("sm", "compute"):
        if fitting := [target for target in targets if target.kind == kind and target.runs_on(gpu)]:
            return max(fitting, key=lambda t: (t.real.capability, t.suffix == "a", t.suffix)).virtual
    return None


def test_each_wanted_gpu_keeps_its_code():
    chance = random.Random(9)
    names = [*(arch.code for arch in CUDA_13), "90a", "100a", "100f", "120a"]
    codes = [f"{kind}_{name}" for kind in ("sm", "compute") for name in names]
    for _ in range(2000):
        wanted = [
            f"{arch}{chance.choice(['', '+PTX'])}" for arch in chance.sample(CUDA_13, chance.randint(1, 3))
        ]
        given = gencode(" ".join(chance.sample(codes, chance.randint(1, 5))))
        planned = plan(given, " ".join(wanted))
        for gpu in map(Arch.parse, wanted):
            before, after = code_run_by(gpu, planned.asked), code_run_by(gpu, planned.first)
            assert before in (None, after), (given, wanted)
            assert after or any(target.suffix for target in planned.asked), (given, wanted)

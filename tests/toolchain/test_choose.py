from dataclasses import replace
from pathlib import Path

import pytest

from extsmith.model.arch import Arch
from extsmith.model.environment import Compiler, Environment, Gpu, Program, Python, Runtime, Toolkit, Torch
from extsmith.model.errors import BlockedError
from extsmith.model.needs import Needs
from extsmith.model.version import version
from extsmith.system.settings import Settings
from extsmith.toolchain.archs import ANY_EXTENSION, with_gpu_needs
from extsmith.toolchain.choose import Chooser

CPU = Needs(compiles=True)


def gcc(text, origin="PATH"):
    return Compiler(name="gcc", version=version(text), path=Path(f"/gcc-{text}/g++"), origin=origin)


def nvcc(text, origin="PATH"):
    return Toolkit(version=version(text), path=Path(f"/cuda-{text}/nvcc"), origin=origin)


def machine(torch, cuda=None, compilers=(), toolkits=(), **more):
    variant = "cuda" if cuda else "cpu"
    usual = {
        "torch": Torch(version=version(torch), variant=variant, cuda=cuda and version(cuda)),
        "tools": (Program(name="ninja", version=(1, 11), path=Path("/ninja")),),
        "runtime": Runtime(glibc=(2, 36), glibcxx=(3, 4, 30)),
    }
    return Environment(compilers=tuple(compilers), toolkits=tuple(toolkits), **(usual | more))


def cuda_for(*archs):
    return replace(ANY_EXTENSION, archs=tuple(map(Arch.parse, archs)))


def best(environment, needs):
    toolchain = Chooser(environment, needs).ranked()[0]
    return str(toolchain), [download.label for download in toolchain.downloads]


@pytest.mark.parametrize(
    ("environment", "needs", "expected"),
    [
        (machine("2.13", compilers=[gcc("7.5", "CXX"), gcc("12.2")]), CPU, ("gcc 12.2", [])),
        (machine("2.4", compilers=[gcc("9.4", "CXX"), gcc("12.2")]), CPU, ("gcc 9.4", [])),
        (machine("2.13", compilers=[gcc("7.5")]), CPU, ("gcc 12", ["gcc 12"])),
        (
            machine("2.4", "12.1", [gcc("12.2")], [nvcc("13.0")]),
            cuda_for("8.6"),
            ("gcc 12.2, nvcc 12.1 for 8.6", ["nvcc 12.1"]),
        ),
        (  # the second toolkit is the one that fits, and it refuses gcc 12
            machine("2.1.2", "11.8", [gcc("12.2"), gcc("11.4")], [nvcc("12.2"), nvcc("11.8", "conda")]),
            cuda_for("7.5"),
            ("gcc 11.4, nvcc 11.8 for 7.5", []),
        ),
        (  # gcc 7 suits both torch and nvcc, but not the source
            machine("2.1.2", "11.8", [gcc("7.3")], [nvcc("12.2"), nvcc("11.8", "conda")]),
            replace(cuda_for("7.5"), at_least=(("gcc", (8,)),)),
            ("gcc 11, nvcc 11.8 for 7.5", ["gcc 11"]),
        ),
        (
            machine("2.1.2", "11.8", [gcc("11.4")], [nvcc("12.2")]),
            cuda_for("7.5"),
            ("gcc 11.4, nvcc 11.8 for 7.5", ["nvcc 11.8"]),
        ),
        (  # there are no archives before 11.4
            machine("1.7.1", "11.0", [gcc("9.4")]),
            cuda_for("8.0"),
            ("gcc 9.4, nvcc 11.4 for 8.0", ["nvcc 11.4"]),
        ),
        (  # Ubuntu 22.04's own pair, which cannot compile <functional>
            machine("1.13.1", "11.7", [gcc("11.4")], [nvcc("11.5")]),
            cuda_for("8.6"),
            ("gcc 11.4, nvcc 11.7 for 8.6", ["nvcc 11.7"]),
        ),
        (
            machine("1.13.1", "11.7", [gcc("11.4")]),
            cuda_for("8.9"),
            ("gcc 11.4, nvcc 11.8 for 8.9", ["nvcc 11.8"]),
        ),
        (machine("1.7.1", compilers=[gcc("5.4")]), CPU, ("gcc 5.4", [])),
        (  # another nvcc is a smaller download than another gcc
            machine("2.4", "12.1", [gcc("13.2")], [nvcc("12.1")], runtime=Runtime(glibcxx=(3, 4, 33))),
            cuda_for("8.0"),
            ("gcc 13.2, nvcc 12.4 for 8.0", ["nvcc 12.4"]),
        ),
        (
            machine("2.7", "12.6", [gcc("12.2")], [nvcc("12.6")]),
            cuda_for("12.0"),
            ("gcc 12.2, nvcc 12.8 for 12.0", ["nvcc 12.8"]),
        ),
        (
            machine("2.4", "12.1", [gcc("12.2")], [nvcc("12.1")]),
            ANY_EXTENSION,
            ("gcc 12.2, nvcc 12.1 for 7.5, 8.0, 8.6, 9.0+PTX", []),
        ),
        (
            machine("2.13", compilers=[gcc("12.2")], python=Python(version=(3, 12, 1), has_headers=False)),
            replace(CPU, build_tools=frozenset(["cmake"])),
            ("gcc 12.2", ["Python 3.12 headers", "CMake"]),
        ),
    ],
)
def test_the_best_toolchain(environment, needs, expected):
    assert best(environment, needs) == expected


def test_a_downloaded_gcc_suits_the_libstdcxx_that_python_loads():
    ubuntu_20 = machine("2.13", runtime=Runtime(glibcxx=(3, 4, 28)))
    fitting = Chooser(ubuntu_20, CPU).ranked()[0]
    forced = Chooser(ubuntu_20, replace(CPU, at_least=(("gcc", (13,)),))).ranked()[0]
    assert (fitting.compiler.version, fitting.static_libstdcxx) == ((10,), False)
    assert (forced.compiler.version, forced.static_libstdcxx) == ((13,), True)


@pytest.mark.parametrize(
    ("environment", "needs", "code", "words"),
    [
        (machine("2.14", "13.0"), cuda_for("7.0"), "arch-unknown-to-toolchain", ["CUDA 13", "7.0", "12.9"]),
        (machine("2.1", "11.8"), cuda_for("12.0"), "arch-unknown-to-toolchain", ["CUDA 11", "12.8"]),
        (
            machine("1.7.1", "10.2", toolkits=[nvcc("11.8")]),
            cuda_for("7.5"),
            "cuda-toolkit-missing",
            ["CUDA 10", "cannot download"],
        ),
        (
            machine("2.1", "11.8", toolkits=[nvcc("11.8")]),
            replace(cuda_for("7.5"), at_least=(("gcc", (12,)),)),
            "requirement-conflict",
            ["gcc 12 or later", "up to 11"],
        ),
    ],
)
def test_a_conflict_names_both_sides(environment, needs, code, words):
    with pytest.raises(BlockedError) as conflict:
        Chooser(environment, needs).ranked()
    cause = conflict.value.causes[0]
    assert cause.code == code and all(word in cause.summary for word in words)


def test_gpu_needs_follow_the_gpu_the_driver_and_torch():
    settings = Settings(cache_dir=Path())
    asked = replace(settings, arch=(Arch(9, 0),), arch_demanded=True)
    with_gpu = machine("2.14", "13.0", gpus=(Gpu(arch=Arch(8, 6)),) * 2, driver_cuda=(13, 0))

    assert with_gpu_needs(ANY_EXTENSION, with_gpu, settings)[0].archs == (Arch(8, 6),)
    assert "do not cover" in with_gpu_needs(ANY_EXTENSION, with_gpu, asked)[1][0]
    assert "without CUDA" in with_gpu_needs(ANY_EXTENSION, machine("2.13"), settings)[1][0]
    with pytest.raises(BlockedError, match="driver stops at CUDA 12"):
        with_gpu_needs(ANY_EXTENSION, replace(with_gpu, driver_cuda=(12, 4)), settings)
    with pytest.raises(BlockedError, match="not built for CUDA"):
        with_gpu_needs(ANY_EXTENSION, machine("2.13"), asked)

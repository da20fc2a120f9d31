"""`check`, `install --dry-run` and `port` report the same findings."""

import json

import pytest

from extsmith.cli.main import main

SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import CppExtension

setup(name="demo", ext_modules=[CppExtension("demo", ["src/a.cpp"])])
"""
TORCH = "#include <torch/extension.h>\n"
THC = "#include <THC/THC.h>\n"
OTHER_BUILDS = " (this build does not use that code)"
CASES = {
    "android": ({"src/a.cpp": f"{TORCH}#ifdef __ANDROID__\n{THC}#endif\n"}, [], []),
    "not android": ({"src/a.cpp": f"{TORCH}#ifndef __ANDROID__\n{THC}#endif\n"}, ["src/a.cpp:3"], []),
    "a switch that is off": ({"src/a.cpp": f"{TORCH}#ifdef WITH_CUDA\n{THC}#endif\n"}, [], ["src/a.cpp:3"]),
    "a macro that is never used": ({"src/a.cpp": f"{TORCH}#define C(x) AT_CHECK(x)\n"}, [], ["src/a.cpp:2"]),
    "a version macro that nothing defines": (
        {"src/a.cpp": f"{TORCH}#if MY_TORCH_VERSION < 15\nvoid f() {{ AT_CHECK(1); }}\n#endif\n"},
        ["src/a.cpp:3"],
        [],
    ),
    # As in SparseConvNet: one source includes another, which relies on its headers, and a third is never built.
    "sources that include sources": (
        {
            "src/a.cpp": f'{TORCH}#include "cpu/dense.cpp"\n',
            "src/cpu/dense.cpp": "std::array<long, 3> sizes;\nauto z = at::zeros(at::CPU(at::kFloat), {2});\n",
            "src/misc/draw.cpp": f"{TORCH}auto z = at::zeros(at::CPU(at::kFloat), {{2}});\n",
        },
        ["src/cpu/dense.cpp:2"],
        ["src/misc/draw.cpp:2"],
    ),
}


@pytest.mark.parametrize(("files", "needed", "for_other_builds"), CASES.values(), ids=CASES)
def test_the_commands_agree(project, check, target, capsys, files, needed, for_other_builds):
    folder = project({"setup.py": SETUP, **files})

    answer = check(folder, "--python", target.folder, torch=None)
    notes = target.install(folder, "--offline", "--dry-run").json["notes"]
    assert main(["port", str(folder), "--python", str(target.folder), "--write"]) == 0
    mends = [line for line in capsys.readouterr().err.splitlines() if line.startswith("mend     src/")]

    def places(lines, word):
        return sorted({line.split()[word].rstrip(":") for line in lines if "extsmith_thc.h:" not in line})

    evidence = [place for cause in answer.handled for place in cause["evidence"]]
    assert not answer.blocking and not answer.warnings
    assert sorted({f"{place['file']}:{place['line']}" for place in evidence}) == needed
    assert places([note for note in notes if note.startswith("would mend")], 2) == needed
    assert places([line for line in mends if not line.endswith(OTHER_BUILDS)], 1) == needed
    assert places([line for line in mends if line.endswith(OTHER_BUILDS)], 1) == for_other_builds


def test_code_that_only_the_host_pass_compiles_is_reported(project, check, capsys):
    atomic = "__device__ double atomicAdd(double* a, double v) { return 0; }"
    folder = project({"src/a.cu": f"#if __CUDA_ARCH__ < 600\n{atomic}\n#endif\n"})

    (warning,) = check(folder, torch="2.11").warnings
    main(["port", str(folder), "--torch", "2.11", "--json"])

    (change,) = json.loads(capsys.readouterr().out)["changes"]
    assert (warning["code"], warning["summary"]) == ("cuda-too-new", change["summary"])


def test_the_summary_does_not_contradict_the_findings(project, capsys):
    setup = SETUP.replace('["src/a.cpp"]', '["src/a.cpp"], extra_compile_args=["-std=c++17"]')

    main(["check", str(project({"setup.py": setup, "src/a.cpp": TORCH})), "--torch", "2.14"])

    text = capsys.readouterr().out
    assert "torch 2.14 needs C++20" in text and "  needs  C++20\n" in text
    assert "as it is" not in text and "no problems" not in text

"""The precompiled header, made of a small library in torch's place."""

import os
import subprocess

import pytest
from support import write_files

from extsmith.compile.fast import host, pch
from extsmith.compile.fast.settings import FastSettings
from extsmith.compile.fast.unit import FastCompileInput

LIBRARY = {
    "torch/extension.h": "#pragma once\n#include <c10/core/common.h>\n#include <torch/csrc/rare.h>\n",
    "c10/core/common.h": """#pragma once
        namespace c10 {
        struct Counter { int next() { static int count; return ++count; } int never_named() { return 0; } };
        inline int pick(double) { return 1; }
        }""",
    "torch/csrc/rare.h": "#pragma once\nnamespace rare { inline int pick(float) { return 2; } }\n",
}


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pch of é")
    write_files(folder / "torch/include", LIBRARY)
    return write_files(folder, {"sample.cpp": "#include <torch/extension.h>\n", "cache/.keep": ""})


@pytest.fixture
def answer(place, monkeypatch, tmp_path):
    """What a program returns, and whether it was compiled with the precompiled header."""
    torch, pruned, prune = str(place / "torch"), [], host._compile_pruned
    settings = FastSettings(str(place / "cache"), torch, [torch], "g++", True, "", [], None, False)
    monkeypatch.setenv("EXTSMITH_PREPARE", "all")
    monkeypatch.setattr(pch, "SAMPLE_SOURCE", str(place / "sample.cpp"))
    monkeypatch.setattr(host, "_compile_pruned", lambda *given: pruned.append(True) or prune(*given))
    monkeypatch.chdir(tmp_path)

    def run(expression, *flags):
        write_files(
            tmp_path, {"a.cpp": f"#include <torch/extension.h>\nint main() {{ return {expression}; }}\n"}
        )
        arguments = ["-isystem", f"{torch}/include", "-fPIC", *flags, "-c", "a.cpp", "-o", "a.o"]
        pruned.clear()
        done = host.compile_host(FastCompileInput("g++", arguments, str(tmp_path), settings)).done
        assert (done.returncode, done.stderr) == (0, b"")
        subprocess.run(["g++", "a.o", "-o", "program"], check=True)
        return subprocess.run(["./program"]).returncode, not pruned

    return run


def test_what_it_holds_is_compiled_on_top_of_it(answer):
    expression = (
        "c10::Counter().next() + c10::Counter().next() + c10::Counter().never_named() + 10 * __LINE__"
    )
    assert answer(expression, "-Wall") == (23, True)


def test_an_overload_that_it_lacks_is_not_lost(answer):
    assert answer("[] { using namespace c10; using namespace rare; return pick(1.f); }()") == (2, False)


def test_each_level_has_its_own(answer, place):
    made = []
    for level in ("-O2", "-O3"):
        assert answer("c10::Counter().next()", level) == (1, True)
        made.append(max(place.glob("cache/*.gch"), key=os.path.getmtime))
    assert made[0] != made[1]


def test_a_damaged_one_is_made_again(answer, place):
    answer("0")
    for header in place.glob("cache/*.gch"):
        header.write_bytes(b"gpch")
    assert [answer("c10::Counter().next()") for _ in range(2)] == [(1, False), (1, True)]

"""What a JIT load leaves to the background, and the errors that it reports early. A small library is in torch's place."""

import shutil
import subprocess
import sys

import pytest
from support import write_files

from extsmith.compile.fast import background, inline_object, inline_parts, main, pch
from extsmith.compile.fast.host_typos import SourceError
from extsmith.compile.fast.settings import FastCompileError, FastSettings
from extsmith.compile.fast.unit import FastCompileInput

LIBRARY = {
    "torch/extension.h": "#pragma once\n#include <ATen/core/TensorBody.h>\n#include <torch/csrc/calls.h>\n",
    "ATen/core/TensorBody.h": """#pragma once
        namespace at {
        struct Tensor { int size() const { return 4; } };
        inline int next() { static int count; return ++count; }
        inline int elsewhere() { return 0; }
        }""",
    "torch/csrc/calls.h": "#pragma once\nnamespace torch { inline int twice() { return at::next() + at::next(); } }",
}
INCLUDE = "#include <torch/extension.h>\n"
CALLS = "torch::twice() + at::next() + at::Tensor().size()"


class Place:
    def __init__(self, folder):
        self.folder, self.torch, self.count = folder, str(folder / "torch"), 0
        write_files(folder / "torch/include", LIBRARY)
        write_files(folder, {"sample.cpp": f"{INCLUDE}int sample() {{ return {CALLS}; }}", "cache/.keep": ""})
        self.settings = FastSettings(
            str(folder / "cache"), self.torch, [self.torch], "g++", True, "", [], None, True
        )

    def compile(self, body, *flags):
        self.count += 1
        write_files(self.folder, {"a.cpp": f"{INCLUDE}int main() {{ {body} }}\n", f"s{self.count}/.keep": ""})
        arguments = ["-isystem", f"{self.torch}/include", "-fPIC", *flags, "-c", "a.cpp", "-o", "a.o"]
        unit = FastCompileInput("g++", arguments, str(self.folder / f"s{self.count}"), self.settings)
        return unit, main._checked_fast_compile(unit)

    def answer(self, *flags):
        unit, compiled = self.compile(f"return {CALLS};", *flags)
        subprocess.run(["g++", "a.o", "-o", "program"], check=True)
        assert subprocess.run(["./program"]).returncode == 10 and main._audit(unit, compiled) == 0
        return compiled

    def requests(self, kind="inline"):
        return list(self.folder.glob(f"cache/request-{kind}-*"))


@pytest.fixture
def place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EXTSMITH_INTERACTIVE", "1")
    monkeypatch.setattr(inline_parts, "_PART_SIZES", {False: 1, True: 1})
    monkeypatch.setattr(background, "_NICENESS", 0)
    monkeypatch.setattr(pch, "_LOADS_BEFORE_REQUESTING", 100)
    for module in (inline_object, pch):
        monkeypatch.setattr(module, "SAMPLE_SOURCE", str(tmp_path / "sample.cpp"))
    return Place(tmp_path)


@pytest.fixture
def fulfil(place, monkeypatch):
    def run(kind="inline"):
        (request,) = place.requests(kind)
        monkeypatch.setattr(sys, "argv", ["", str(request)])
        try:
            background.main()
        finally:
            monkeypatch.chdir(place.folder)

    return run


@pytest.mark.parametrize("flags", [(), ("-O2", "-fopenmp")])
def test_the_first_compile_requests_an_inline_object_and_does_not_wait(place, fulfil, monkeypatch, flags):
    monkeypatch.setenv("SOME_TOKEN", "a secret")
    assert not place.answer(*flags).inline_object
    assert "a secret" not in place.requests()[0].read_text()

    fulfil()

    assert place.answer(*flags).inline_object and not place.requests()


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_nvccs_host_pass_requests_one_too(place, fulfil):
    nvcc = shutil.which("nvcc")

    def compile_(name):
        source = f"{INCLUDE}__global__ void {name}() {{}}\nint main() {{ return {CALLS}; }}\n"
        write_files(place.folder, {"a.cu": source, f"{name}/.keep": ""})
        arguments = ["-isystem", f"{place.torch}/include", "-c", "a.cu", "-o", "a.o"]
        settings = place.settings._replace(nvcc=nvcc)
        return main._checked_fast_compile(
            FastCompileInput(nvcc, arguments, str(place.folder / name), settings)
        )

    assert not compile_("first").inline_object
    fulfil()
    assert len(compile_("second").inline_object.objects) > 1

    subprocess.run([nvcc, "a.o", "-o", "program"], check=True)
    assert subprocess.run(["./program"]).returncode == 10


def test_the_first_compile_requests_its_prefix(place, fulfil, monkeypatch):
    monkeypatch.setenv("EXTSMITH_PREPARE", "")  # the background process sets it
    place.answer()
    assert not list(place.folder.glob("cache/prefix-*/text.ii"))

    fulfil("prefix")

    (text,) = place.folder.glob("cache/prefix-*/text.ii")
    assert "twice()" in text.read_text()


def test_finished_parts_are_kept(place, fulfil, monkeypatch):
    place.answer()
    (request,) = place.requests()
    text = request.read_text()
    compile_part, run, compiled = inline_parts._compile_part, subprocess.run, []
    with monkeypatch.context() as killed:  # a killed process does not clean up
        killed.setattr(inline_parts, "remove_at_once", lambda _: None)
        killed.setattr(
            inline_parts,
            "_compile_part",
            lambda *given: compile_part(*given) if given[1].stem == "0" else sys.exit(),
        )
        with pytest.raises(SystemExit):
            fulfil()
    request.write_text(text)
    assert not place.answer().inline_object

    monkeypatch.setattr(
        subprocess, "run", lambda words, **more: compiled.append("-c" in words) or run(words, **more)
    )
    fulfil()

    assert sum(compiled) == len(place.answer().inline_object.sources) - 1 > 0


def test_a_precompiled_header_is_requested_too(place, fulfil, monkeypatch):
    place.answer()
    fulfil()
    monkeypatch.setattr(pch, "_LOADS_BEFORE_REQUESTING", 1)
    assert not place.answer().used_pch

    fulfil("pch")

    assert place.answer().used_pch
    with pytest.raises(SourceError):
        place.compile("return at::Tensor().szie();")


@pytest.mark.parametrize(
    "body",
    [
        "return cuont;",
        "return at::nxet();",
        "Tnesor x;",
        "return 0",
        "return count;",
        "return at::Tensor().count();",
    ],
)
def test_a_typo_needs_no_plain_compile(place, body):
    with pytest.raises(SourceError) as raised:
        place.compile(body)
    assert b"a.cpp:2" in raised.value.done.stderr


@pytest.mark.parametrize("body", ["return elsewhere();", "return at::next(1);"])
def test_an_error_that_a_removed_declaration_could_cause_does(place, body):
    with pytest.raises(FastCompileError):
        place.compile(body)

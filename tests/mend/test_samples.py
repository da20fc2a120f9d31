"""Old extensions of our own: each marked line fails to compile as it is, and computes the right value once mended."""

import json
import re
import shutil
import subprocess
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import Target, extension_project, extsmith, module_source, snapshot, write_files

HERE = Path(__file__).parent
TORCH = Path(find_spec("torch").origin).parent
INCLUDES = [f"-I{TORCH / 'include'}", f"-I{sysconfig.get_path('include')}"]


def assert_each_marked_line_fails(command, source):
    flags = ["-std=c++20", "-DWITHOUT_OLD_HEADERS", "-w", *INCLUDES]
    errors = subprocess.run([*command, *flags, source], capture_output=True, text=True).stderr
    failing = set(map(int, re.findall(rf"{source.name}[:(](\d+)[:)]", errors)))
    marked = {number for number, line in enumerate(source.read_text().splitlines(), 1) if "// breaks" in line}
    assert marked and marked <= failing, marked - failing


@pytest.mark.real
def test_the_cpu_sample(target):
    sample = HERE / "old_cpu"
    for source in (sample / "csrc").glob("*.cpp"):
        assert_each_marked_line_fails(["g++", "-fsyntax-only"], source)
    headers = re.findall(r"<(.*)>", (sample / "csrc/old_headers.h").read_text())
    assert not any((TORCH / "include" / header).exists() for header in headers)
    before = snapshot(sample)

    notes = target.install(sample, "--plain").json["notes"]

    assert snapshot(sample) == before
    assert "mended csrc/module.cpp:31: AT_CHECK is now TORCH_CHECK" in notes
    saved = next(re.match(r"the patch is in (\S+);", note) for note in notes if "the patch" in note)
    assert b"+++ b/csrc/module.cpp" in Path(saved[1]).read_bytes()
    assert json.loads(target.evaluate("import json, old_cpu; print(json.dumps(old_cpu.answers()))")) == {
        "check": ["got 7"],
        "index": ["index 9"],
        "th error": ["3 of x"],
        "th argument": ["invalid argument 2: size 5"],
        "dispatch": [2844],
        "type first": [3, 3],
        "backend first": [1, 1, 1],
        "of a type": [1, 1],
        "of a backend": [0, 1, 2],
        "blob": [4, 5],
        "empty": [6],
        "item": [6],
        "variable": [6],
        "other type": [8],
        "variant": [2.5],
        "unique": [6],
        "optional": [0],
        "gemm": [17, 36],
        "gemv": [10, 22, 34],
        "ceil": [4],
        "limits": [255],
    }


def small_project(folder, before, value="42", **options):
    return extension_project(folder, files={"module.cpp": module_source("_C", value, before)}, **options)


OLD = "static int checked(int n) { AT_CHECK(n > 0); return n; }"


def test_only_a_plain_install_mends_and_none_changes_the_source(target, tmp_path):
    project = small_project(tmp_path / "p", OLD, "checked(42)")
    before = snapshot(project)

    forbidden = target.install(project, "--no-mend", status=1)
    editable = target.install("-e", project, "--plain", status=1)
    mended = target.install(project, "--plain")

    assert "mended module.cpp:3: AT_CHECK is now TORCH_CHECK" in mended.json["notes"]
    assert target.evaluate("import sample; print(sample.answer())") == "42"
    assert forbidden.code == editable.code == "torch-too-new"
    assert "mend" in json.dumps(forbidden.json["causes"][0]["fixes"])
    assert "extsmith port" in json.dumps(editable.json["causes"][0]["fixes"])
    assert {name: snapshot(project)[name] for name in before} == before


@pytest.mark.real
def test_a_build_that_only_works_unmended_still_works(target, tmp_path):
    project = small_project(tmp_path / "p", f"#ifdef UNUSED\n{OLD}\n#endif")
    script = project / "setup.py"
    script.write_text('assert "AT_" "CHECK" in open("module.cpp").read()\n' + script.read_text())

    result = target.install(project, "--plain")

    assert any("without the mends" in warning for warning in result.json["warnings"])
    assert target.evaluate("import sample; print(sample.answer())") == "42"


@pytest.mark.real
def test_a_header_that_only_the_compiler_can_miss_is_added_on_a_second_try(target, tmp_path):
    project = small_project(tmp_path / "p", "", "std::valarray<int>(3, 4).sum()")

    result = target.install(project, "--plain")

    assert any("needs <valarray>" in note for note in result.json["notes"])
    assert target.evaluate("import sample; print(sample.answer())") == "12"


@pytest.mark.real
def test_a_script_with_pkg_resources_and_a_relative_include_folder(tmp_path):
    target = Target(tmp_path / "target", packages=("torch",))
    extensions = 'CppExtension("sample._C", ["module.cpp"], extra_compile_args=["-Iinc"])'
    project = extension_project(
        tmp_path / "p",
        files={"module.cpp": module_source("_C", "N", "#include <n.h>"), "inc/n.h": "#define N 5\n"},
        extensions=extensions,
        before="import pkg_resources",
    )

    target.install(project, "--plain", "--cpu-only")

    assert target.evaluate("import sample; print(sample.answer())") == "5"


@pytest.mark.real
def test_cmake_4_configures_an_old_project_once_ported(tmp_path):
    subprocess.run(["uv", "pip", "install", "-q", "--target", tmp_path / "tool", "cmake>=4"], check=True)
    folder = tmp_path / "tool/cmake/data/bin"
    project = write_files(
        tmp_path / "p", {"CMakeLists.txt": "cmake_minimum_required(VERSION 2.8)\nproject(p NONE)\n"}
    )
    configure = [folder / "cmake", "-S", project, "-B", tmp_path / "b"]
    assert subprocess.run(configure, capture_output=True).returncode != 0

    extsmith(
        "port", "--write", "--python", Target(tmp_path / "t").folder, project, PATH=f"{folder}:/usr/bin:/bin"
    )

    assert subprocess.run(configure, capture_output=True).returncode == 0


@pytest.mark.real
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc 13")
def test_the_marked_kernel_lines_fail_with_cuda_13(tmp_path):
    command = ["nvcc", "-arch=sm_90", "-ptx", "-o", tmp_path / "out"]

    assert_each_marked_line_fails(command, HERE / "old_cuda/csrc/kernels.cu")


@pytest.mark.real
def test_the_cuda_sample_on_a_gpu(tmp_path):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    sample, target = HERE / "old_cuda", Target(tmp_path / "target")
    assert_each_marked_line_fails(
        ["nvcc", "-arch=sm_90", "-ptx", "-o", tmp_path / "out"], sample / "csrc/thc.cu"
    )

    target.install(sample)

    subprocess.run([target.python, sample / "check_values.py"], check=True)

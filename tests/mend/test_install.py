"""Mending as part of `install`."""

import json
import subprocess
import sys

import pytest
from support import Target, extension_project, extsmith, module_source, snapshot, write_files

from extsmith.model.mends import Mend
from extsmith.report.mends import changes_by_file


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


def test_source_that_pip_builds_is_neither_changed_nor_stopped(target, tmp_path):
    outside = {"status.h": "#define CHECK_EQ(a, b) if ((a) != (b)) return -1\n#define THCudaTensor int\n"}
    write_files(tmp_path / "outside", outside)
    code = "#include <status.h>\nstatic THCudaTensor checked(int n) { CHECK_EQ(n, 3); return 0; }"
    project = small_project(tmp_path / "p", code, "checked(4)", name="demo")
    write_files(project, {"demo/later.py": "import collections\ndef f(): return collections.Iterable\n"})

    result = target.install(project, "--plain", CPATH=tmp_path / "outside")

    assert result.package["mends"] == []
    assert target.evaluate("import demo; print(demo.answer())") == "-1"
    assert any("demo/later.py:2" in warning for warning in result.json["warnings"])


def test_many_rejected_files_take_three_tries(target, tmp_path):
    names = [f"part{number}" for number in range(5)]
    parts = {
        f"{name}.cpp": f"#include <c10/util/Exception.h>\nvoid {name}() {{ AT_CHECK(1); }}\n"
        for name in names
    }
    extensions = f'CppExtension("demo._C", {["module.cpp", *parts]}, extra_compile_args=["-O0"])'
    before = f"import sys\nif 'bdist_wheel' in sys.argv: open({str(tmp_path / 'tries')!r}, 'a').write('x')"
    files = parts | {
        "unused.cpp": OLD,
        "demo/__init__.py": "from collections import Sized\nimport torch\nfrom ._C import answer\n",
    }
    project = extension_project(tmp_path / "p", "demo", files=files, extensions=extensions, before=before)

    result = target.install(project, "--plain", MAX_JOBS=1)

    assert {each["file"] for each in result.package["mends"]} == {*parts, "demo/__init__.py"}
    assert (tmp_path / "tries").read_text() == "xxx"
    assert target.evaluate("import demo; print(demo.answer())") == "42"


def test_an_optional_extension_is_mended_and_not_left_out(target, tmp_path):
    extensions = 'CppExtension("sample._C", ["module.cpp"], optional=True)'
    build = "BuildExtension.with_options(use_ninja=False)"
    project = small_project(tmp_path / "p", OLD, "checked(42)", extensions=extensions, build=build)

    target.install(project, "--plain")

    assert target.evaluate("import sample; print(sample.answer())") == "42"


@pytest.mark.real
def test_a_scripts_test_of_the_compiler_keeps_its_answer(target, tmp_path):
    before = """
        import subprocess
        from torch.utils.cpp_extension import include_paths
        command = [os.environ.get("CXX", "c++"), "-std=c++17", "-c", "probe.cpp", "-o", "probe.o", "-I", include_paths()[0]]
        flags = [f"-DIS_OLD={int(subprocess.call(command) == 0)}"]
    """
    files = {
        "module.cpp": module_source("_C", "IS_OLD"),
        "probe.cpp": f"#include <c10/util/Exception.h>\n{OLD}",
    }
    extensions = 'CppExtension("sample._C", ["module.cpp"], extra_compile_args=flags)'
    project = extension_project(tmp_path / "p", files=files, extensions=extensions, before=before)

    assert target.install(project, "--plain").package["mends"] == []
    assert target.evaluate("import sample; print(sample.answer())") == "0"


@pytest.mark.real
def test_a_state_that_only_the_import_misses_is_defined(target, tmp_path):
    files = {
        "common.h": "#include <THC/THC.h>\n",
        "a.cpp": '#include "common.h"\n',
        "module.cpp": module_source("_C", "int(!state)", '#include "common.h"\nextern THCState* state;'),
    }
    extensions = 'CppExtension("sample._C", ["a.cpp", "module.cpp"], extra_compile_args=["-O0"])'

    target.install(
        extension_project(tmp_path / "p", files=files, extensions=extensions), "--plain", MAX_JOBS=1
    )

    assert target.evaluate("import sample; print(sample.answer())") == "1"


@pytest.mark.real
def test_python_is_mended_once_its_import_fails(target, tmp_path):
    start = "import pkg_resources, torch\nversion = pkg_resources.get_distribution('torch').version\n"
    project = extension_project(tmp_path / "p", "demo", files={"demo/__init__.py": start})

    target.install(project, "--plain")

    assert target.evaluate("import demo, torch; print(demo.version == torch.__version__)") == "True"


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
    subprocess.run(
        [sys.executable, "-m", "uv", "pip", "install", "-q", "--target", tmp_path / "tool", "cmake>=4"],
        check=True,
    )
    folder = tmp_path / "tool/cmake/data/bin"
    project = write_files(
        tmp_path / "p", {"CMakeLists.txt": "cmake_minimum_required(VERSION 2.8)\nproject(p NONE)\n"}
    )
    configure = [folder / "cmake", "-S", project, "-B", tmp_path / "b"]
    assert subprocess.run(configure, capture_output=True).returncode != 0

    extsmith(
        "port",
        "--write",
        "--python",
        Target(tmp_path / "t").folder,
        project,
        PATH=f"{folder}:/usr/bin:/bin",
    )

    assert subprocess.run(configure, capture_output=True).returncode == 0


OLD_CYTHON = """
import numpy as np
cimport numpy as np

def above(values, np.float least, np.int most):  # np.int
    cdef np.ndarray[np.int_t, ndim=1] order = np.asarray(values, dtype=np.float).argsort()
    return np.array([n for n in order if values[n] > least][:most], dtype=np.int).tolist(), "np.int"
"""


def test_cython_for_an_old_numpy(tmp_path):
    script = """
        import numpy
        from setuptools import Extension, setup
        from Cython.Build import cythonize
        old = Extension("old", ["old.pyx"], include_dirs=[numpy.get_include()], extra_compile_args=["-O0"])
        setup(name="old", version="1", ext_modules=cythonize([old]))
    """
    requires = "[build-system]\nrequires = ['setuptools', 'Cython']"
    project = write_files(
        tmp_path / "p", {"old.pyx": OLD_CYTHON, "setup.py": script, "pyproject.toml": requires}
    )
    target = Target(tmp_path / "target", packages=("torch", "setuptools", "numpy"))

    unmended = target.install(project, "--no-mend", status=1)
    target.install(project)

    assert "Invalid type" in unmended.stdout and "did not help" in unmended.stdout
    assert target.evaluate("import old; print(*old.above([3, .1, 2, 9], .5, 2))") == "[2, 0] np.int"


def test_the_notes_have_one_line_for_each_file():
    places = [("a.cpp", 3, "one"), ("a.cpp", 5, "another"), ("a.cpp", 9, "one"), ("b.py", 1, "one")]
    changes = [Mend(file, line, "rule", "name", summary) for file, line, summary in places]
    assert changes_by_file(changes) == ["a.cpp:3,9: one; 5: another", "b.py:1: one"]

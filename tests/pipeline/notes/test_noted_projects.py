"""Small projects with the faults that notes are for."""

import os
import subprocess
from pathlib import Path

from support import write_files, write_program

MODULE = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fast_op", 0, -1};
PyMODINIT_FUNC PyInit_fast_op(void) { return PyModule_Create(&definition); }
"""
SKIPPING = """
import os, shutil
from setuptools import Extension, setup
modules = []
if os.environ.get("BUILD_FAST_OP") == "1":
    if shutil.which("rare-config") and os.environ.get("FLAVOUR") == "plain":
        modules.append(Extension("fast_op", ["op.c"]))
    else:
        print("[WARNING] fast_op requires rare-config")
setup(name="skipping", version="1.0", py_modules=[], ext_modules=modules)
"""
TORCH_SOURCE = {"first_use.cpp": "#include <torch/extension.h>"}


def skipping_notes(tmp_path, test):
    write_program(tmp_path / "elsewhere/rare-config", "true")
    return f"""
        [[project]]
        name = "skipping"
        variables = {{ FLAVOUR = "plain" }}
        self_test = "{test}"
        switches = [{{ variable = "BUILD_FAST_OP", library = "fast_op", programs = ["rare-config"] }}]
        [[program]]
        name = "rare-config"
        places = ["{tmp_path}/else*"]
    """


def test_a_skipped_op_fails_until_notes_supply_what_it_needs(target, tmp_path):
    project = write_files(tmp_path / "p", {"setup.py": SKIPPING, "op.c": MODULE} | TORCH_SOURCE)
    options = {"BUILD_FAST_OP": 1, "EXTSMITH_NO_OBJECT_CACHE": 1, "EXTSMITH_PLAIN": 1}
    before = target.contents

    cause = target.install(project, status=1, **options).json["causes"][0]
    assert cause["code"] == "extension-not-built" and "BUILD_FAST_OP=1" in cause["summary"]
    assert "requires rare-config" in str(cause["evidence"]) and target.contents == before

    options["EXTSMITH_NOTES"] = tmp_path / "notes.toml"
    write_files(tmp_path, {"notes.toml": skipping_notes(tmp_path, "import fast_op; assert 0, 'wrong sum'")})
    assert "wrong sum" in target.install(project, status=1, **options).stdout and target.contents == before

    write_files(tmp_path, {"notes.toml": skipping_notes(tmp_path, "import fast_op")})
    assert "skipping passed its self-test" in target.install(project, **options).json["notes"]
    assert target.evaluate("import fast_op; print(fast_op.__name__)") == "fast_op"


def test_first_use_through_a_shadowed_cmake_and_a_stale_cache(target, tmp_path):
    notes = """
        [[project]]
        name = "lazy"
        first_use = true
        tools = ["cmake", "make"]
        at_least = { cmake = "3.18" }
        variables = { LAZY_MODE = "noted" }
        requires = ["absent-helper"]
        cache_builds = ["~/lazy/build-*"]
        cache_modules = ["~/lazy/*.so"]
    """
    lists = 'cmake_minimum_required(VERSION 3.10)\nproject(p CXX)\nmessage("using ${CMAKE_CXX_COMPILER}")'
    write_files(tmp_path, {"notes.toml": notes, "source/CMakeLists.txt": lists})
    write_files(target.site, {"lazy-1.0.dist-info/METADATA": "Name: lazy\nVersion: 1.0\n"})
    cache = write_files(tmp_path / "lazy", dict.fromkeys(["half.so", "whole.so", "whole.cpython-38.so"], "x"))
    old = write_program(tmp_path / "old/cmake", "echo cmake version 3.16.3")
    configure = ["cmake", "-S", tmp_path / "source", "-B", cache / "build-1"]
    options = {"HOME": tmp_path, "EXTSMITH_NOTES": tmp_path / "notes.toml", "EXTSMITH_NO_OBJECT_CACHE": 1}
    first = write_program(tmp_path / "first/g++", 'exec g++ "$@"')
    target.extsmith("run", "--", *configure, f"-DCMAKE_CXX_COMPILER={first}", **options)
    assert sorted(file.name for file in cache.glob("*.so")) == ["whole.cpython-38.so", "whole.so"]
    assert [file.name for file in cache.glob(".extsmith-set-aside-*/*")] == ["half.so"]
    options["PATH"] = f"{old.parent}{os.pathsep}{os.environ['PATH']}"

    project = target.extsmith("doctor", "--json", **options).json["projects"][0]
    remarks = "\n".join(project["remarks"])
    assert f"cmake 3.16.3 at {old} is first on PATH, but the source needs CMake 3.18" in remarks
    assert f"tied to {first}" in remarks and "pip install absent-helper" in remarks

    with subprocess.Popen(["cat"], cwd=cache / "build-1", stdin=subprocess.PIPE):  # as a running build would
        variables = target.extsmith("env", "--json", **options).json["variables"]
    assert variables["LAZY_MODE"] == "noted" and (cache / "build-1/CMakeCache.txt").exists()

    assert f"using {Path(variables['CXX'])}" in target.extsmith("run", "--", *configure, **options).stderr


def test_a_load_under_run_keeps_to_the_notes(target, tmp_path):
    notes = f"""
        [[project]]
        name = "lazy"
        first_use = true
        at_most = {{ gcc = "98" }}
        variables = {{ CPATH = "{tmp_path}/include" }}
    """
    source = '#include <noted.h>\n#ifdef TOO_NEW\n#error\n#endif\nextern "C" int answer() { return ANSWER; }'
    write_files(tmp_path, {"notes.toml": notes, "include/noted.h": "#define ANSWER 7", "m.cpp": source})
    write_files(target.site, {"lazy-1.0.dist-info/METADATA": "Name: lazy\nVersion: 1.0\n"})
    claims = 'case "$*" in *-dM*) g++ "$@" | sed "s/define __GNUC__ .*/define __GNUC__ 99/";;'
    claims += ' *) exec g++ -DTOO_NEW "$@";; esac'
    write_program(tmp_path / "bin/gcc", 'exec gcc "$@"')
    options = {"CXX": write_program(tmp_path / "bin/g++", claims), "EXTSMITH_NOTES": tmp_path / "notes.toml"}
    code = "import ctypes, torch.utils.cpp_extension as e\n"
    code += "print(ctypes.CDLL(e.load('m', 'm.cpp', is_python_module=False)).answer())"

    result = target.extsmith("run", "--no-object-cache", "--", "python", "-c", code, cwd=tmp_path, **options)

    assert result.stdout == "7\n" and "extsmith: note: not using CXX, which names gcc 99" in result.stderr

"""Paths that a build records still lead to the right place after the install."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from support import write_files

from extsmith.pipeline.wheel.baked_paths import replace_folder
from extsmith.toolchain.wrappers import Wrappers

CORE = {
    "core.c": "static int n = 1; void set(int value) { n = value; } int get(void) { return n; }",
    "core/__init__.py": "import os\nfolder = os.path.dirname(__file__)",
    "setup.py": """
        import os, setuptools
        os.system("gcc -shared -fPIC core.c -o core/libcore.so")
        setuptools.setup(name="core", version="1.0", packages=["core"], package_data={"core": ["*.so"]})
    """,
}
MODULE = """
#include <Python.h>
int get(void);
static PyObject* value(PyObject* self, PyObject* none) { return Py_BuildValue("is", get(), FOLDER); }
static PyMethodDef methods[] = {{"value", value, METH_NOARGS, 0}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "probe", 0, -1, methods};
PyMODINIT_FUNC PyInit_probe(void) { return PyModule_Create(&definition); }
"""
BY_NAME = 'libraries=["core"], library_dirs=[core.folder], runtime_library_dirs=[core.folder]'
BY_PATH = 'extra_objects=[core.folder + "/libcore.so"]'


@pytest.mark.parametrize(("linking", "options"), [(BY_NAME, []), (BY_PATH, ["-e"])])
def test_a_package_that_is_installed_in_the_same_command_is_used_where_it_ends_up(
    target, tmp_path, linking, options
):
    script = f"""
        import core
        from setuptools import Extension, setup
        macros = [("FOLDER", f'"{{core.folder}}"')]
        setup(name="probe", version="1.0", py_modules=[], install_requires=["core"],
              ext_modules=[Extension("probe", ["probe.c"], define_macros=macros, {linking})])
    """
    probe = write_files(tmp_path / "probe", {"setup.py": script, "probe.c": MODULE})

    target.install(write_files(tmp_path / "core", CORE), *options, probe)

    code = (
        "import probe, core, ctypes; ctypes.CDLL(core.folder + '/libcore.so').set(42); print(*probe.value())"
    )
    value, folder = target.evaluate(code).split(" ", 1)
    assert (value, Path(folder).resolve()) == ("42", (target.site / "core").resolve())


def test_a_path_that_cannot_be_replaced_is_reported(tmp_path):
    files = {"text.py": "'/old/data', '/older'", "data.bin": "\0/old/data", "header.bin": "\0/old/a.h"}
    write_files(tmp_path, files)

    assert replace_folder(tmp_path, Path("/old"), Path("/permanent")) == [tmp_path / "data.bin"]
    assert (tmp_path / "text.py").read_text() == "'/permanent/data', '/older'"


@pytest.mark.parametrize(("toolkit", "is_replaced"), [("/opt/cuda", True), ("/cache/tools/cuda", False)])
def test_a_recorded_cuda_home_names_the_real_toolkit_if_that_outlives_the_cache(
    tmp_path, toolkit, is_replaced
):
    toolchain = SimpleNamespace(toolkit=SimpleNamespace(bin_dir=Path(toolkit, "bin")), cuda_libraries=())
    wrappers, file = Wrappers(Path("/cache/kits/a"), toolchain, None), tmp_path / "config.py"
    file.write_text(f"'{wrappers.cuda_home}/include'")

    left = replace_folder(tmp_path, wrappers.cuda_home, wrappers.permanent_cuda_home(Path("/cache")))

    assert left == ([] if is_replaced else [file])
    assert (file.read_text() == f"'{toolkit}/include'") == is_replaced

"""Projects of one C module, which build in a moment since they leave torch out."""

from support import write_files

SOURCE = """
#include <Python.h>
{before}
static PyObject* answer(PyObject* self, PyObject* nothing) {{ return PyLong_FromLong(VALUE); }}
static PyMethodDef methods[] = {{{{"answer", answer, METH_NOARGS, NULL}}, {{0}}}};
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "sample", NULL, -1, methods}};
PyMODINIT_FUNC PyInit_sample(void) {{ return PyModule_Create(&definition); }}
"""
SETUP = """
import os, subprocess, sys
from setuptools import Extension, setup
{script}
setup(name="sample", version="1.0", ext_modules=[Extension("sample", ["module.c"], {options})])
"""
MACRO = 'define_macros=[("VALUE", str(value))]'


def project_of(folder, script="", options=MACRO, before=""):
    files = {
        "setup.py": SETUP.format(script=script, options=options),
        "module.c": SOURCE.format(before=before),
    }
    return write_files(folder, files)


def named_project(folder, name, *requirements, version="1.0", value=1):
    setup = SETUP.format(script=f"value = {value}", options=MACRO)
    setup = setup.replace('version="1.0"', f"version={version!r}, install_requires={list(requirements)!r}")
    files = {"setup.py": setup, "module.c": SOURCE.format(before="")}
    return write_files(folder, {file: text.replace("sample", name) for file, text in files.items()})


def installed(target, *arguments, **variables):
    """The module's value, and whether the wheel came from the cache."""
    result = target.install(*arguments, **variables)
    return target.evaluate("import sample; print(sample.answer())"), result.package["files_compiled"] is None

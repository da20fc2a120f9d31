"""Login and compute nodes, shared and small disks, and notebooks."""

import errno
import os
import subprocess
import sys

import pytest
from support import write_files

from extsmith.report.failure import show_failure
from extsmith.system import disk_space
from extsmith.system.cache import Cache

MODULE = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "remote", 0, -1};
PyMODINIT_FUNC PyInit_remote(void) { return PyModule_Create(&definition); }
"""
SETUP = """
import build_helper
from setuptools import Extension, setup
setup(name="remote", version="1.0", py_modules=[], ext_modules=[Extension("remote", ["remote.c"])],
      install_requires=["run" + "time"])
"""


def test_what_was_fetched_builds_with_the_index_gone(target, index, tmp_path):
    files = {
        "pyproject.toml": "[build-system]\nrequires = ['setuptools', 'build_helper']",
        "setup.py": SETUP,
        "remote.c": MODULE,
        "other.cpp": "#include <torch/extension.h>",
    }
    index.add_source(write_files(tmp_path / "p", files), "remote")
    index.add_pure_wheel("build_helper")
    index.add_pure_wheel("runtime", requires=["deeper"], code="import deeper")
    index.add_pure_wheel("deeper")
    options = {"EXTSMITH_CACHE_DIR": tmp_path / "cache", "EXTSMITH_NO_OBJECT_CACHE": 1, "EXTSMITH_PLAIN": 1}
    before = target.contents

    fetched = target.extsmith("fetch", "--json", "remote", **options).json

    assert fetched["sources"] == ["remote"] and "deeper==1.0" in fetched["wheels"]
    assert target.contents == before and not Cache(tmp_path / "cache").entries("wheels")
    index.close()
    assert target.install("--offline", "remote", **options).package["files_compiled"] == 1
    assert target.evaluate("import remote, runtime; print(remote.__name__)") == "remote"


@pytest.mark.parametrize(
    ("number", "reason"),
    [(errno.EROFS, "Read-only"), (errno.EDQUOT, "quota"), (errno.ENOLCK, "without file locks")],
)
def test_an_unusable_cache_says_where_to_move(tmp_path, monkeypatch, capsys, number, reason):
    monkeypatch.setenv("EXTSMITH_CACHE_DIR", str(tmp_path / "home/.cache/extsmith"))
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    monkeypatch.setattr(disk_space, "ENOUGH_BYTES", 1)
    assert (
        show_failure(OSError(number, os.strerror(number), str(tmp_path / "home/.cache")), as_json=False) == 1
    )
    message = capsys.readouterr().err
    assert reason in message and f"export EXTSMITH_CACHE_DIR={tmp_path}/extsmith\n" in message + "\n"


@pytest.mark.parametrize("notebook", [{"JPY_PARENT_PID": "1"}, {}], ids=["notebook", "terminal"])
def test_only_a_terminal_is_asked_and_redrawn(notebook):
    code = "from extsmith.report.progress import Progress\np = Progress()\np.stage('one')\nprint(p.confirm('Go?'))"
    ours, theirs = os.openpty()
    os.write(ours, b"n\n")
    variables = {"TERM": "xterm", **notebook}
    done = subprocess.run(
        [sys.executable, "-c", code], stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, env=variables
    )
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert done.stdout == (b"True\n" if notebook else b"False\n")
    assert (b"\x1b" in shown or b"Go?" in shown) == (not notebook)

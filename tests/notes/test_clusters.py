"""Login and compute nodes, shared and small disks, and notebooks."""

import errno
import os
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest
from support import extsmith, write_files

from extsmith.guest.jit import entries, trust
from extsmith.report.failure import show_failure
from extsmith.store import room
from extsmith.store.cache import Cache
from extsmith.store.settings import cache_dir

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
    monkeypatch.setattr(room, "ENOUGH_BYTES", 1)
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


def test_pruning_removes_idle_locks_and_they_still_exclude(tmp_path):
    held, inside, overlaps = Cache(tmp_path), [], []
    held.use("wheels", "held")

    def write():
        for _ in range(150):
            with Cache(tmp_path).writing(held.root / "jit" / "entry"):
                inside.append(1)
                time.sleep(0.0002)
                overlaps.append(len(inside))
                inside.pop()

    writers = [threading.Thread(target=write) for _ in range(3)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        Cache(tmp_path).prune([], 0)
    Cache(tmp_path).prune([], 0)
    assert overlaps == [1] * 450
    assert [file.name for file in held.entries("locks")] == ["wheels-held.use"]
    held.close()


def test_the_size_limit_takes_the_oldest_that_can_be_rebuilt(tmp_path, monkeypatch):
    ages = {"tools/old": 90, "kits/old": 90, "wheels/held": 9, "wheels/older": 5, "jit/old": 3, "jit/new": 0}
    root = write_files(tmp_path / "v1", dict.fromkeys(ages, "x" * 1000))
    for name, days in ages.items():
        os.utime(root / name, (time.time() - days * 86400,) * 2)

    def left_under(limit):
        monkeypatch.setenv("EXTSMITH_CACHE_LIMIT", limit)
        with closing(Cache(tmp_path)) as cache:
            cache.use("wheels", "held")
        return [name for name in ages if (root / name).exists()]

    assert left_under("none") == left_under("7K") == list(ages)
    assert left_under("5.5k") == [name for name in ages if name != "wheels/older"]
    assert left_under("1KB") == ["kits/old", "wheels/held", "jit/new"]
    assert "not a size" in extsmith("cache", status=2, EXTSMITH_CACHE_LIMIT="lots").stderr


def test_a_cache_that_others_can_write_to_is_used_only_on_request(tmp_path, monkeypatch):
    monkeypatch.setenv("EXTSMITH_CACHE_DIR", str(tmp_path))
    before = os.umask(0)
    try:
        with closing(Cache(tmp_path)) as cache:
            cache.use("jit", "entry")
    finally:
        os.umask(before)
    assert cache.root.stat().st_mode & 0o777 == 0o700 and cache_dir() == tmp_path

    cache.root.chmod(0o777)
    assert str(cache_dir()) == entries.cache_folder() == str(tmp_path / f"user-{os.geteuid()}")
    monkeypatch.setenv(trust.VARIABLE, "1")
    assert str(cache_dir()) == entries.cache_folder() == str(tmp_path)

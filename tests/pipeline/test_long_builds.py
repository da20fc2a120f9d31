"""Estimates, progress, and going on after Ctrl-C."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from c_projects import SOURCE, project_of
from support import write_files

from extsmith.cxx.lexer import scan
from extsmith.pipeline.estimate.kernels import KernelSizes
from extsmith.report import progress

SETUP = """
from setuptools import Extension, setup
setup(name="sample", version="1.0", ext_modules=[Extension("sample", {sources}, define_macros=[("VALUE", "7")])])
"""


def three_files(folder, sources='["a.c", "module.c", "z.c"]', **files):
    usual = {"a.c": "int a;", "module.c": SOURCE.format(before=""), "z.c": "int z;"}
    return write_files(folder, usual | {"setup.py": SETUP.format(sources=sources)} | files)


@pytest.fixture(autouse=True)
def own_history(tmp_path, shared_cache):
    for file in shared_cache.glob("*/logs/costs-*.json"):
        file.unlink()


def test_the_estimate_comes_from_the_model_and_then_from_measurements(target, tmp_path, shared_cache):
    project = three_files(tmp_path / "p")
    shown = target.extsmith("install", "--dry-run", project).stdout
    assert re.search(
        r"would build sample 1.0 with .*\n  3 files, about \d+ s and [\d.]+ GB .* reading the source", shown
    )
    of_other_tests = set(shared_cache.glob("*/logs/costs-*.json"))
    built = target.install("--rebuild", project)
    assert "building sample 1.0: 3 files, about" in built.stderr
    assert (built.package["estimate"]["basis"], built.package["files_reused"]) == ("model", 0)
    new = set(shared_cache.glob("*/logs/costs-*.json")) - of_other_tests
    (history,) = (file for file in new if len(json.loads(file.read_text())["files"]) == 3)
    files = json.loads(history.read_text())["files"]
    estimate = target.install("--dry-run", project).package["estimate"]
    assert (estimate["basis"], estimate["files"], estimate["files_known"]) == ("measured", 3, True)
    assert estimate["cpu_seconds"] == pytest.approx(sum(file["cpu_seconds"] for file in files), abs=0.1)
    history.write_text('{"files": [3]}')
    assert target.install("--dry-run", project).package["estimate"]["basis"] == "model"


def test_a_note_gives_the_time_and_memory(target, tmp_path):
    note = 'format = 1\n[[project]]\nname = "sample"\njob_memory_gb = 6\ncpu_seconds = 900\nlongest_file_seconds = 600'
    (tmp_path / "notes.toml").write_text(note)
    options = ("--dry-run", "--jobs", "2", "--notes", tmp_path / "notes.toml")
    estimate = target.install(*options, three_files(tmp_path / "p"), SLURM_MEM_PER_NODE=500).package[
        "estimate"
    ]
    assert (estimate["basis"], estimate["cpu_seconds"], estimate["jobs"]) == ("note", 900, 1)
    assert estimate["job_memory"] == pytest.approx(6 << 30) and 900 <= estimate["seconds"] < 960


def test_an_unknown_number_of_files_is_said(target, tmp_path):
    project = project_of(tmp_path / "p")
    sources = '__import__("subprocess").getoutput("./list-sources").split()'
    (project / "setup.py").write_text(SETUP.format(sources=sources))
    assert "not known until its build scripts run" in target.extsmith("install", "--dry-run", project).stdout


def test_an_interrupted_build_goes_on(target, tmp_path):
    gate = tmp_path / "gate.h"
    os.mkfifo(gate)  # the compiler waits for it
    project = three_files(tmp_path / "p", **{"z.c": f'#include "{gate}"\nint z;'})
    command = [sys.executable, "-m", "extsmith", "install", "--python", target.folder, "-j", "3", project]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as build:
        try:
            line = next(line for line in build.stderr if "2 of 3 files" in line)
        finally:
            build.send_signal(signal.SIGINT)
        assert re.search(r"about \d+ \w+ left, waiting for z\.c$", line)
        assert "2 finished files are kept in the cache" in build.stderr.read()
    gate.unlink()
    gate.write_text("")
    resumed = target.install(project).package
    assert (resumed["files_compiled"], resumed["files_reused"]) == (3, 2)
    assert target.evaluate("import sample; print(sample.answer())") == "7"


def test_plain_progress_repeats_itself_and_drops_no_count(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_MAX_SILENT_SECONDS", 0)
    shown = ""
    with progress.Progress() as status:
        status.stage("compiling")
        status.count(3, 4, "waiting for a.cu")
        status.stage("linking")
        while shown.count("linking") < 3:
            time.sleep(0.05)
            shown += capsys.readouterr().err
    assert shown.count("compiling: 3 of 4 files") == 1


def test_dispatch_macros_and_instantiations_multiply_a_kernel():
    header = scan(
        b"template <class T> __global__ void kernel(T* x) { *x = 1; }\n"
        b"template <class T> void launch(T* x) {"
        b" BOOL_SWITCH(a, A, [&] { BOOL_SWITCH(b, B, [&] { kernel<<<1, 1>>>(x); }); }); }"
    )

    def size(source):
        return KernelSizes().of(scan(source), [header])

    once = size(b"void f(int* x) { kernel<<<1, 1>>>(x); }")
    assert once and not size(b"int unused; void cut_short() {")
    assert size(b"template void launch<int>(int*); template void launch<char>(char*);") == 8 * once
    assert size(b'void f() { AT_DISPATCH_FLOATING_TYPES_AND_HALF(t, "f", [&] { launch(x); }); }') == 12 * once

import ast
import subprocess
import sys

import pytest
from support import write_files

from extsmith.model.errors import UsageError
from extsmith.probe.gpus import visible
from extsmith.probe.probe import probe_machine
from extsmith.probe.python import GUEST
from extsmith.probe.resources import usable_cores, usable_memory
from extsmith.project.reader import read_project
from extsmith.system.settings import load_settings

GIB = 1 << 30


def test_torch_is_read_as_it_describes_itself():
    torch = probe_machine(load_settings({"python": sys.executable})).torch
    code = "import torch; print(torch.__version__, torch.compiled_with_cxx11_abi())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        torch.full_version,
        str(torch.cxx11_abi),
    ]


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/cpu.max": "50000 100000",
            "sys/fs/cgroup/job/memory.max": str(4 * GIB),
            "sys/fs/cgroup/job/memory.stat": f"anon {GIB}\nfile {GIB}\n",
            "sys/fs/cgroup/job/step/cpu.max": "max 100000",
            "sys/fs/cgroup/job/step/memory.max": "max",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "100000",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": str(3 * GIB),
        },
    ],
    ids=["version 2", "version 1"],
)
def test_cgroup_limits(tmp_path, files):
    write_files(tmp_path, files | {"proc/meminfo": "MemAvailable: 99999999 kB\n"})
    assert (usable_cores(tmp_path), usable_memory(tmp_path)) == (1, 3 * GIB)


def test_slurm_limits(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "2048")
    assert (usable_cores(tmp_path), usable_memory(tmp_path)) == (1, 2 * GIB)


@pytest.mark.parametrize(
    ("wanted", "expected"), [(None, [0, 1]), ("", []), ("1,0", [1, 0]), ("0,7,1", [0]), ("GPU-b", [1])]
)
def test_visible_gpus(wanted, expected):
    assert visible(["GPU-a1", "GPU-b2"], wanted) == expected


@pytest.mark.parametrize("file", sorted(GUEST.rglob("*.py")), ids=lambda file: file.name)
def test_guest_code_keeps_to_python_3_6(file):
    text = file.read_text()
    ast.parse(text, feature_version=(3, 6))
    assert "from __future__ import annotations" not in text


def test_an_option_beats_a_variable_which_beats_the_project(tmp_path, monkeypatch):
    write_files(
        tmp_path, {"pyproject.toml": '[tool.extsmith]\njobs = 1\narch = [8.6, "9.0+PTX"]\n', "below/x": ""}
    )
    monkeypatch.chdir(tmp_path / "below")
    assert (load_settings({}).jobs, list(map(str, load_settings({}).arch))) == (1, ["8.6", "9.0+PTX"])
    monkeypatch.setenv("MAX_JOBS", "2")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "Turing;sm_80")
    assert (load_settings({}).jobs, list(map(str, load_settings({}).arch))) == (2, ["7.5+PTX", "8.0"])
    monkeypatch.setenv("EXTSMITH_JOBS", "3")
    assert (load_settings({}).jobs, load_settings({"jobs": "4"}).jobs) == (3, 4)


@pytest.mark.parametrize(
    ("line", "words"), [("job = 1", "no setting 'job'"), ("jobs = 0", "number"), ("format = 2", "format")]
)
def test_a_bad_setting_is_named(tmp_path, monkeypatch, line, words):
    monkeypatch.chdir(write_files(tmp_path, {"pyproject.toml": f"[tool.extsmith]\n{line}\n"}))
    with pytest.raises(UsageError, match=words):
        load_settings({})


def test_a_project_is_read_without_running_it(tmp_path):
    files = {
        "setup.py": "import numpy, tools.flags\nos._exit(1)\n# CUDAExtension\nsetup(name='demo')\n",
        "tools/__init__.py": "",
        "tools/flags.py": "from torch.utils import cpp_extension\nFLAG = '-std=c++17' if os.getenv('NEW') else '-std=c++14'",
        "src/a.cpp": "",
        "third_party/b.cu": "",
    }
    project = read_project(write_files(tmp_path, files))

    assert (project.name, project.variables, project.scripts.imports) == (
        "demo",
        ("NEW",),
        {"numpy", "torch"},
    )
    assert project.is_extension and not project.needs.cuda_toolkit and project.needs.standard == 14

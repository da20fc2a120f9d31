"""A compile that is split up for the workers gives the compiler's own result. A script stands in for sccache."""

import json
import shutil
import socket
import subprocess

import pytest
from support import write_files, write_program

from extsmith.compile.depfile import depfile_of
from extsmith.compile.events import FOLDER_VARIABLE, REMOTE_VARIABLE
from extsmith.compile.remote.link import LINK_FILE, WORKERS, Link
from extsmith.compile.remote.workers import run_compile
from extsmith.compile.slots import Slots

NVCC = shutil.which("nvcc")
SOURCE = '#include "own.h"\nint main() { return OWN + GIVEN; }\n'


@pytest.fixture
def link(tmp_path, monkeypatch):
    monkeypatch.chdir(
        write_files(tmp_path, {"a.cpp": SOURCE, "a.cu": SOURCE, "inc/own.h": "#define OWN 3\n"})
    )
    sccache = write_program(tmp_path / "sccache", 'exec "$@"')
    link = Link(".", str(sccache), ".", cache_seconds=60, worker_seconds=60, read_only=False)
    write_files(tmp_path, {LINK_FILE: json.dumps(link._asdict())})
    for folder in (tmp_path / "state", link.slots_folder("here"), link.slots_folder("away")):
        Slots(folder).create(1)
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path / "state"))
    monkeypatch.setenv(REMOTE_VARIABLE, str(tmp_path))
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(link.socket(WORKERS))
        server.listen()
        yield link


@pytest.mark.parametrize(
    ("compiler", "flags", "is_remote"),
    [
        ("g++", "a.cpp -MD", True),
        ("g++", "a.cpp -MMD -MF list.d -march=native", True),
        ("g++", "a.cpp -MD -P", False),
        pytest.param(
            NVCC, "a.cu -MD -MF list.d -t2", True, marks=pytest.mark.skipif(not NVCC, reason="needs nvcc")
        ),
    ],
)
def test_the_object_and_the_depfile(link, compiler, flags, is_remote):
    arguments = [*flags.split(), "-Iinc", "-D", "GIVEN=4", "-c", "-o", "a.o"]

    assert run_compile([shutil.which(compiler), *arguments]).returncode == 0

    assert bool(link.counted("answers")) == is_remote and not link.trouble(WORKERS)
    assert "inc/own.h" in depfile_of(arguments).read()
    subprocess.run([compiler, "a.o", "-o", "program"], check=True)
    assert subprocess.run(["./program"]).returncode == 7

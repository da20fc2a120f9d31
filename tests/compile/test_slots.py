"""Admission by memory, under a Slurm limit, with compilers that really allocate."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import write_program

from extsmith.compile.demand import Demand, write_demands
from extsmith.compile.events import FOLDER_VARIABLE, EventReader
from extsmith.compile.slots import Holder, Slots
from extsmith.compile.supervisor import Compile, run_in_a_slot

MB, GB = 1 << 20, 1 << 30
SIX_GB = Demand(memory=6 * GB, is_gpu=True)
# The memory is in a grandchild, as with nvcc's cicc. It waits until the file RELEASE exists.
ALLOCATE = """
import os, sys, time
block = b'x' * (int(sys.argv[1]) << 20)
time.sleep(0.4)
while not os.path.exists('RELEASE'): time.sleep(0.02)
"""
WRAPPER = """
import sys
from extsmith.compile.supervisor import Compile, run_in_a_slot
sys.exit(run_in_a_slot(Compile(sys.argv[1:], sys.argv[2])).returncode)
"""


@pytest.fixture
def slots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    slots = Slots(tmp_path)
    slots.create(16)
    return slots


@pytest.fixture
def admitted(slots, monkeypatch):
    """How many of these compiles start on a machine of that size, while all still look small."""

    def admitted(demand, gigabytes):
        monkeypatch.setattr("extsmith.compile.slots.usable_memory", lambda used: gigabytes * GB - used)
        taken = list(iter(lambda: slots.try_to_take(demand), None))
        for slot in taken:
            slot.file.close()
        return [slot.holder.demand.passes for slot in taken]

    return admitted


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("demand", "gigabytes", "passes"),
    [
        (SIX_GB, 16, [1] * 2),
        (SIX_GB, 32, [1] * 5),
        (SIX_GB, 4, [1]),
        (SIX_GB._replace(passes=4), 16, [2]),
        (SIX_GB._replace(passes=4), 64, [4] * 2),
        (Demand(is_gpu=True), 16, [1] * 3),
        (Demand(is_gpu=True), 128, [1] * 16),
        (Demand(memory=GB // 2, is_measured=True, is_gpu=True), 16, [1] * 16),
    ],
)
def test_expected_peaks_are_reserved(admitted, demand, gigabytes, passes):
    assert admitted(demand, gigabytes) == passes


def test_the_largest_peak_so_far_replaces_the_cautious_start(slots, admitted):
    unknown = Demand(is_gpu=True)
    slots.record_peak(Holder(unknown, peak=GB))
    assert len(admitted(unknown, 32)) == 15
    slots.record_peak(Holder(unknown, peak=7 * GB))
    assert (len(admitted(unknown, 32)), len(admitted(Demand(), 32))) == (4, 15)


def test_the_longest_waiting_file_goes_first(slots, tmp_path):
    slots.lower_to(1)
    order = []

    def take(seconds):
        with slots.take(Demand(seconds)).file:
            order.append(seconds)

    with ThreadPoolExecutor(4) as pool, slots.take(Demand()).file:
        (tmp_path / "waiting" / "0-left-by-a-killed-compile").touch()
        for count, seconds in enumerate((5, 300, 0, 40), 1):
            pool.submit(take, seconds)
            wait_until(lambda: len(list(tmp_path.glob("waiting/??????????.*"))) == count)  # noqa: B023
    assert order == [300, 40, 5, 0]


def test_the_youngest_is_stopped_and_run_again(slots, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "300")
    small = Demand(memory=20 * MB, is_measured=True)
    write_demands(tmp_path, {os.path.realpath(name): small for name in ("old.c", "young.c")}, Demand())
    compiler = write_program(tmp_path / "cc", f'{sys.executable} -S -c "{ALLOCATE}" 170; echo $1 >> finished')

    def events():
        return EventReader(tmp_path).new_events()

    with subprocess.Popen([sys.executable, "-c", WRAPPER, compiler, "old.c"]) as old:
        try:
            wait_until(lambda: any(holder.used > 170 * MB for holder in slots.holders()))
            young = subprocess.Popen([sys.executable, "-c", WRAPPER, compiler, "young.c"])
            wait_until(lambda: any("young.c was stopped" in event.get("note", "") for event in events()))
        finally:
            (tmp_path / "RELEASE").touch()
        assert (old.wait(), young.wait()) == (0, 0)
    assert (tmp_path / "finished").read_text().split() == ["old.c", "young.c"]
    assert [170 * MB < event["cost"]["memory"] < 200 * MB for event in events() if "cost" in event] == [
        True
    ] * 2
    assert slots.limit == 16


def test_nvcc_gets_fewer_threads_if_its_architectures_do_not_fit(slots, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "250")
    write_demands(tmp_path, {}, Demand(memory=100 * MB))
    nvcc = str(write_program(tmp_path / "nvcc", 'echo "$@" >&2'))
    done = run_in_a_slot(Compile([nvcc, "--threads", "4", "-c", "a.cu"], "a.cu", archs=4, is_nvcc=True))
    assert done.stderr == b"-c a.cu --threads 2\n"

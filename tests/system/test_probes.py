"""Tools that hang, crash or print nonsense when they are asked what they are."""

import psutil
import pytest
from support import write_program
from system.scene import until

from extsmith.probe.discover import Candidate
from extsmith.probe.probe import probe_tool
from extsmith.system.processes import ask

PROBED = ("g++", "c++", "clang++", "nvcc", "hipcc", "cmake", "ninja", "make", "sccache")
ANSWERS = {
    "hangs": "trap '' TERM INT; sleep 900 & sleep 900",
    "noise": r"printf '\377\376\0\033[2J version 1.%09000d release\n#define __GNUC__ x\n{\"version\"' 7",
    "crashes": "kill -SEGV $$",
}


def test_a_probe_that_hangs_is_given_up_with_all_that_it_started(tmp_path):
    answer = ask(["sh", "-c", f"(sleep 900 & echo $! > {tmp_path}/pid); sleep 900"], timeout=3)
    assert (answer.status, answer.complaint) == (None, "it gave no answer in 3 s")
    for pid in (file.read_text() for file in tmp_path.glob("pid")):  # none, on a very busy machine
        assert not pid or not psutil.pid_exists(int(pid)) or psutil.Process(int(pid)).status() == "zombie"


def test_a_version_amid_noise_is_not_believed(tmp_path):
    ninja = probe_tool("ninja", Candidate(write_program(tmp_path / "ninja", ANSWERS["noise"]), "PATH"))
    assert (ninja.version, ninja.problem) == (None, "it gives no version")


def test_a_probe_that_prints_without_end_is_given_up():
    assert ask(["yes"], timeout=None).complaint == "it prints without end"


def test_a_probe_is_not_kept_waiting_by_its_daemon():
    answer = ask(["sh", "-c", "sleep 900 & echo $!"], stdin="unread " * 100_000, timeout=None)
    daemon = psutil.Process(int(answer.output))
    daemon.kill()
    until(lambda: not daemon.is_running() or daemon.status() == "zombie")
    assert answer.ok


@pytest.mark.parametrize("answer", ANSWERS)
def test_a_tool_that_misbehaves_is_not_used(scene, answer):
    """They come last on PATH, and two are named by variables, so that each is asked and others are there too."""
    for name in PROBED:
        write_program(scene.folder / "bad/bin" / name, ANSWERS[answer])
    scene.variables["PATH"] += f":{scene.folder}/bad/bin"
    scene.variables |= {"CXX": scene.folder / "bad/bin/g++", "CUDA_HOME": scene.folder / "bad"}
    install, load = scene.install(), scene.load()

    for result in (install.end(), load.end()):
        assert result.status == 0 and "not using CXX" in result.stderr and "\033" not in result.stderr
    scene.check(installed=True)


@pytest.mark.parametrize("answer", ["noise", "crashes"])
def test_the_python_to_build_for(scene, answer):
    python = write_program(scene.folder / "bad/python", ANSWERS[answer])
    scene.fail(scene.install(EXTSMITH_PYTHON=python), "bad-input")

"""Builds of projects whose notes limit their GPUs."""

from types import SimpleNamespace

import pytest
from support import Target, write_files
from toolkits import relabel

from extsmith.knowledge.notes import parse_notes
from extsmith.model.arch import Arch
from extsmith.model.environment import Environment, Gpu, Torch
from extsmith.model.errors import BlockedError
from extsmith.pipeline.notes.gpus import check_gpus, check_system
from extsmith.pipeline.notes.noted import noted_variables
from extsmith.project.notes import AppliedNote
from extsmith.system.settings import load_settings

NOTES = """
[[project]]
name = "kernels"
gpus = ">=8.0"
systems = ["linux"]
alternative = "Use slow-kernels"
arch_variable = "KERNELS_ARCHS"
arch_example = "80;86"
kernels_off = { KERNELS_SKIP = "TRUE" }
"""
# The name cannot be read from the script, so only the index gives it.
SETUP = """
import sys
from setuptools import setup
from torch.utils.cpp_extension import CUDAExtension
setup(name=sys.modules["site"].project_name(), ext_modules=[CUDAExtension("kernels", ["k.cu"])])
"""
NOTE = parse_notes(NOTES).projects[0]


@pytest.fixture
def plan(tmp_path, index):
    target = relabel(Target(tmp_path / "target"), cuda="12.6")
    index.add_source(
        write_files(tmp_path / "p", {"setup.py": SETUP, "k.cu": "__global__ void k() {}"}), "kernels"
    )
    write_files(tmp_path, {"notes.toml": NOTES})
    variables = {"EXTSMITH_NOTES": tmp_path / "notes.toml", "CUDA_VISIBLE_DEVICES": ""}
    return lambda *words, **more: target.install("--dry-run", "kernels", *words, **variables, **more).json


def archs_in(report):
    return report["packages"][0]["toolchain"]["archs"]


def test_an_old_gpu_is_refused_before_the_download(plan, index):
    (index.folder / "kernels/kernels-1.0.tar.gz").unlink()
    cause = plan("--arch", "7.5", status=1)["causes"][0]
    assert cause["code"] == "arch-too-low-for-source" and "8.0 or later" in cause["summary"]
    assert cause["fixes"][0]["summary"] == "Use slow-kernels"


def test_old_gpus_are_left_out_of_a_list(plan):
    report = plan("--arch", "7.5,8.6")
    assert archs_in(report) == ["8.6"] and "not built for 7.5" in report["warnings"][0]
    assert archs_in(plan())[0] == "8.0"
    assert archs_in(plan(TORCH_CUDA_ARCH_LIST="7.5"))[0] == "8.0"


def test_the_projects_own_variables_are_respected(plan):
    assert archs_in(plan(KERNELS_ARCHS="89;90")) == ["8.9", "9.0"]
    assert archs_in(plan("--arch", "8.0", KERNELS_ARCHS="90")) == ["8.0"]
    assert plan("--arch", "7.5", KERNELS_SKIP="TRUE")["warnings"] == []


def machine_with(*archs, variant="cuda"):
    gpus = tuple(Gpu(arch=Arch.parse(arch)) for arch in archs)
    return Environment(torch=Torch(variant=variant, cuda=(12, 6)), gpus=gpus)


def test_this_machines_gpu_stops_only_a_named_project(monkeypatch):
    noted, settings = AppliedNote(NOTE), load_settings({})
    check_gpus(noted, machine_with("7.5"), settings, is_named=False)
    check_gpus(noted, machine_with("7.5", "8.6"), settings, is_named=True)
    check_gpus(noted, machine_with("7.5", variant="cpu"), settings, is_named=True)
    with pytest.raises(BlockedError, match=r"this machine has 7\.5"):
        check_gpus(noted, machine_with("7.5"), settings, is_named=True)
    monkeypatch.setenv("KERNELS_ARCHS", "90")
    check_gpus(noted, machine_with("7.5"), settings, is_named=True)


def test_another_system_is_refused():
    check_system(NOTE, Environment(system="linux"))
    with pytest.raises(BlockedError, match="supports only linux, and this is windows"):
        check_system(NOTE, Environment(system="windows"))


def test_the_targets_are_passed_in_the_projects_spelling():
    job = SimpleNamespace(settings=load_settings({}), progress=SimpleNamespace(note=print))
    noted = AppliedNote(NOTE, archs=(Arch(9, 0, "a"), Arch(12, 0, ptx=True)))
    assert noted_variables(job, noted) == {"KERNELS_ARCHS": "90;120"}

import sys
import zipfile
from contextlib import closing
from dataclasses import replace

import pytest
from repositories import repository
from support import Target, extsmith, snapshot

from extsmith.commands.setup.environment import TorchChooser
from extsmith.commands.setup.requirements import Requirements, Wanted
from extsmith.fetch.requirements import RequirementLine
from extsmith.model.arch import Arch
from extsmith.model.environment import Environment, Gpu
from extsmith.model.errors import BlockedError
from extsmith.model.setup import TargetEnvironment
from extsmith.pipeline.wheelhouse.environments import Environments
from extsmith.probe.python import probe_python
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.settings import load_settings


@pytest.fixture
def links(tmp_path, index):
    """Stand-ins for torch, which only state their version."""
    for version in ("2.0.1", "2.6.0", "2.10.0", "2.13.0", "2.13.0+cpu"):
        with zipfile.ZipFile(wheel := index.add_pure_wheel("torch", version), "a") as archive:
            archive.writestr("torch/__init__.py", "")
            archive.writestr("torch/version.py", f"__version__ = {version!r}\ncuda = None\n")
    (wheel.parent / "index.html").unlink()  # its hashes are out of date; the server lists the folder
    index.add_pure_wheel("setuptools", "80.0")
    return wheel.parent


def chosen(tmp_path, *, gpu=None, driver=None, pin=None, at_most=()):
    gpus = (Gpu(arch=Arch(*gpu)),) if gpu else ()
    machine = Environment(python=probe_python(sys.executable)[0], gpus=gpus, driver_cuda=driver)
    settings = replace(load_settings({}), python=sys.executable)
    requirements = Requirements([Wanted(RequirementLine(pin), "")] if pin else [])
    with closing(Cache(settings.cache_dir)) as cache:
        environments = Environments(settings, cache, Progress(quiet=True), ())
        target = TargetEnvironment(machine=machine, folder=tmp_path, is_new=True)
        return TorchChooser(target, environments, requirements, at_most).choose(None).torch_requirement


@pytest.mark.parametrize(
    ("situation", "torch"),
    [
        ({}, "2.13.0+cpu"),
        ({"gpu": (9, 0), "driver": (13, 0)}, "2.13.0"),
        ({"gpu": (9, 0), "driver": (12, 4)}, "2.10.0"),
        ({"gpu": (7, 0), "driver": (13, 0)}, "2.10.0"),  # CUDA 13 does not compile for Volta
        ({"gpu": (8, 6), "pin": "torch==2.0.1+cu117"}, "2.0.1"),
        ({"gpu": (9, 0), "pin": "torch==2.0.1"}, "2.13.0"),  # its CUDA 11.7 does not know Hopper
        ({"at_most": [("torch", (2, 7))]}, "2.6.0"),
    ],
)
def test_the_torch_suits_the_source_the_gpu_and_the_driver(links, tmp_path, situation, torch):
    assert chosen(tmp_path, **situation) == f"torch==={torch}"


def test_no_torch_is_chosen_that_cannot_use_the_gpu(links, tmp_path):
    with pytest.raises(BlockedError, match="no torch that suits"):
        chosen(tmp_path, gpu=(12, 0), driver=(11, 8))


def test_a_new_environment_is_made_and_is_removed_after_a_failure(links, index, tmp_path):
    index.add_pure_wheel("helper", requires=["absent"])
    root = repository(tmp_path, {"requirements.txt": "torch==2.6.0\nhelper\n"})
    before, options = (
        snapshot(root),
        ("setup", root, "--json", "--python", sys._base_executable, "--torch", "2.6"),
    )

    assert extsmith(*options, status=1).code == "python-dependency-missing"
    assert snapshot(root) == before
    index.add_pure_wheel("absent")
    done = extsmith(*options).json

    assert done["target"] == {"path": str(root / ".venv"), "new": True, "uv": False}
    assert (done["environment"]["torch"], done["relaxed"]) == ("2.6.0", [])
    assert list(root.glob(".venv/lib/*/site-packages/helper.py"))
    assert extsmith("setup", root, "--json").json["nothing_to_do"]


def test_an_active_environment_without_torch_gets_one(links, tmp_path):
    active = Target(tmp_path / "active", packages=())
    root = repository(tmp_path, {"environment.yml": "dependencies:\n  - pytorch=2.10\n"})

    extsmith("setup", root, VIRTUAL_ENV=active.folder)

    assert active.evaluate("import torch.version as v; print(v.__version__)") == "2.10.0"
    assert not (root / ".venv").exists()

import os
import re

import pytest
import setuptools  # noqa: F401 - it cannot be imported after pip, which some tests import
from support import PackageIndex, Target

_BEARS_ON_BUILDS = re.compile(
    r"EXTSMITH_.*|CC|CXX|C(XX|PP)?FLAGS|LDFLAGS|CUDA.*|TORCH_.*|FORCE_.*|MAX_JOBS|MAKE.*|MFLAGS|VIRTUAL_ENV|CONDA_PREFIX"
    r"|ROCM_.*|HIP.*|PYTORCH_.*|HSA_.*|ROCR_.*|MODULE.*|LMOD_.*|LOADEDMODULES"
)


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """One for all the workers, so that each tool is downloaded once."""
    base = tmp_path_factory.getbasetemp()
    return (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"


@pytest.fixture(autouse=True)
def scrubbed_environment(monkeypatch, shared_cache):
    for name in filter(_BEARS_ON_BUILDS.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("EXTSMITH_CACHE_DIR", str(shared_cache))
    monkeypatch.setenv("XDG_STATE_HOME", str(shared_cache.with_name("state")))
    # No test turns to NVIDIA's server or a publisher of wheels, or follows the address of a submodule.
    monkeypatch.setenv("EXTSMITH_CUDA_MIRROR", str(shared_cache / "no-mirror"))
    monkeypatch.setenv("EXTSMITH_PUBLISHERS", "none")
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")


@pytest.fixture
def target(tmp_path, monkeypatch):
    """An environment with the test runner's torch, which may be a CUDA build on a machine with no GPU."""
    monkeypatch.setenv("EXTSMITH_CPU_ONLY", "1")
    return Target(tmp_path / "target")


@pytest.fixture
def index(tmp_path, monkeypatch):
    """The only package index, in place of the user's."""
    served = PackageIndex(tmp_path / "index")
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", served.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield served
    served.close()

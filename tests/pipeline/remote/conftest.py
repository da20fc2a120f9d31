import os
import re

import pytest
from servers import Redis, sccache_folder

_NAMES_A_SERVICE = re.compile(r"(?i)AWS_.*|SCCACHE_.*")


@pytest.fixture(scope="session")
def store(shared_cache):
    """The servers' programs."""
    return shared_cache.parent / "servers"


@pytest.fixture(autouse=True)
def only_our_servers(monkeypatch, tmp_path):
    for name in filter(_NAMES_A_SERVICE.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "no-credentials"))
    monkeypatch.setenv("SCCACHE_CONF", str(tmp_path / "no-configuration"))
    monkeypatch.setenv("no_proxy", ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")])))


@pytest.fixture
def sccache_on_path(store, monkeypatch):
    """The release that the workers have. Without this, extsmith downloads conda-forge's."""
    monkeypatch.setenv("PATH", f"{sccache_folder(store)}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def redis(store, tmp_path):
    with Redis(store, tmp_path / "redis") as server:
        yield server

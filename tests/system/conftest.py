from contextlib import closing

import pytest
from system.channel import FaultyServer
from system.scene import Scene


@pytest.fixture
def server(tmp_path):
    with closing(FaultyServer(tmp_path / "served")) as served:
        served.add_toolchain()
        yield served


@pytest.fixture
def scene(tmp_path, server):
    """It knows no index or channel but the test's own."""
    with closing(Scene(tmp_path / "scene")) as made:
        made.variables |= server.variables
        yield made

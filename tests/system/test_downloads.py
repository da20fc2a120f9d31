"""Downloads that break off, stall or have the wrong hash. tests/toolchain has the same for NVIDIA's archives."""

import pytest

from extsmith.model.errors import BlockedError
from extsmith.toolchain import conda

FAULTS = ("cut off", "altered")


def test_a_source_and_a_dependency(scene, server):
    server.add_source(scene.source, "sample", "2.0")
    server.add_pure_wheel("other", code="# " + "ballast " * 1000)
    for fault in (*FAULTS, "stalled"):
        server.spoil("sample-2.0.tar.gz", fault)
        scene.fail(scene.install("sample", PIP_DEFAULT_TIMEOUT=None, PIP_TIMEOUT=1), "network-failure")
        assert not list(scene.cache.glob("v1/downloads/*"))
    for fault in FAULTS:
        server.spoil("other-1.0-py3-none-any.whl", fault)
        result = scene.install("other", PIP_RESUME_RETRIES=0).end()
        assert result.status and result.stderr.count("error[") == 1, result.stderr
        scene.check()
    server.mend()
    scene.installs("sample")


@pytest.mark.parametrize("command", ["env", "load"])
def test_a_tool(scene, server, command):
    scene.variables["EXTSMITH_MANAGED_TOOLS"] = 1
    start = scene.load if command == "load" else lambda: scene.extsmith(command)
    for part, fault in (("repodata.json", "cut off"), *(("gxx_impl", fault) for fault in FAULTS)):
        server.spoil(part, fault)
        scene.fail(start(), "network-failure")
    server.mend()
    scene.succeed(start())


def test_a_tool_that_stops_arriving(server, tmp_path, monkeypatch):
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(conda, "_STALLED_SECONDS", 0.5)
    channel = conda.CondaForge(tmp_path / "packages")
    records = channel.solve(["make"])
    server.spoil("make-", "stalled")

    with pytest.raises(BlockedError) as failure:
        channel.install(records, tmp_path / "prefix")

    assert "almost no data arrived" in failure.value.causes[0].evidence[0].text

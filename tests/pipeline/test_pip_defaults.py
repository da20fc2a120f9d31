"""Where the user has chosen nothing, the result is the one that pip gives."""

import pytest
from support import write_files


def project_in(folder, version="1.0", before="", options=""):
    script = f"""
import os, subprocess, setuptools, torch
{before}
setuptools.setup(name="probe", version="{version}", py_modules=["probe"], {options})
"""
    return write_files(folder, {"setup.py": script, "probe.py": f"origin = {folder.name!r}"})


@pytest.mark.parametrize("version", ["1.0", "1.1.dev0"])
def test_an_installed_fork_is_replaced_only_by_an_upgrade(target, index, tmp_path, version):
    index.add_source(project_in(tmp_path / "release"), "probe")
    target.install(project_in(tmp_path / "fork", version))

    assert "keeping the installed probe" in target.install("probe").output
    assert target.evaluate("import probe; print(probe.origin)") == "fork"

    target.install("probe", "--upgrade")
    assert target.evaluate("import probe; print(probe.origin)") == "release"


def test_only_the_children_of_a_script_get_our_cmake_prefix_path(target, tmp_path, monkeypatch):
    monkeypatch.delenv("CMAKE_PREFIX_PATH", raising=False)
    checks = """
assert "CMAKE_PREFIX_PATH" not in os.environ
for env in (None, dict(os.environ)):
    assert b"torch/share/cmake" in subprocess.check_output(["printenv", "CMAKE_PREFIX_PATH"], env=env)
"""
    options = 'ext_modules=[setuptools.Extension("empty", ["empty.c"])]'
    project = project_in(tmp_path / "project", before=checks, options=options)

    target.install(write_files(project, {"empty.c": "int unused;"}))

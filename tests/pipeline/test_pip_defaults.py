"""Where the user has chosen nothing, the result is the one that pip gives."""

import pytest
from support import folder_of_links, write_files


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

    assert "keeping the installed probe" in target.install("probe").stderr
    assert target.evaluate("import probe; print(probe.origin)") == "fork"

    target.install("probe", PIP_UPGRADE=1)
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


@pytest.mark.parametrize(("pip", "runs_develop"), [("25.2", True), ("25.3", False)])
def test_an_editable_install_is_like_develop_where_pip_would_run_that(target, tmp_path, pip, runs_develop):
    next(target.site.glob("setuptools-*-info")).rename(info := target.site / "setuptools-79.0.dist-info")
    metadata = folder_of_links(info) / "METADATA"
    metadata.unlink()
    for name, version in (("pip", pip), ("wheel", "0.45"), ("setuptools", "79.0")):
        write_files(
            target.site, {f"{name}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}"}
        )
    project = project_in(tmp_path / "project", options='cmdclass={"develop": setuptools.Command}')

    result = target.install("-e", write_files(project, {"unlisted.py": ""}))

    code = "import importlib.util; print(bool(importlib.util.find_spec('unlisted')))"
    assert target.evaluate(code) == str(runs_develop)
    assert ("its own `develop` command" in result.stderr) == runs_develop

import os
import subprocess
import sys
import sysconfig

import pytest
from repositories import extension, repository
from support import Target, commit_all, extsmith, snapshot

NEEDS_TORCH = "import importlib.util\nassert importlib.util.find_spec('torch')\nif False:\n    import torch"
PYPROJECT = """
[project]
name = "app"
version = "1"
requires-python = ">=3.10"
dependencies = ["helper", "by-path", "by-git"]

[tool.uv.sources]
by-path = {{ path = "by_path" }}
by-git = {{ git = "{url}" }}
"""


@pytest.fixture
def project(tmp_path, index, monkeypatch):
    """uv can build none of its extensions, since the index has neither torch nor setuptools."""
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    monkeypatch.setenv("EXTSMITH_CPU_ONLY", "1")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    index.add_pure_wheel("helper")
    remote = repository(tmp_path, extension(".", "by_git", 2, before=NEEDS_TORCH), name="remote")
    commit_all(remote)
    # Its version is computed, so it is known only after the build.
    unlisted = extension(
        "unlisted", "unlisted", 3, name=None, arguments='name="unlisted", version=str(2 + 2), '
    )
    root = repository(
        tmp_path,
        {"pyproject.toml": PYPROJECT.format(url=remote.as_uri()), "by_path/src/notes.txt": ""},
        extension("by_path", "by_path", 1, before=NEEDS_TORCH),
        unlisted,
    )
    # uv does not look behind a .pth file, so it leaves the test runner's torch alone.
    target = Target(root / ".venv", packages=())
    (target.site / "runner.pth").write_text(sysconfig.get_path("purelib"))
    return root, target


def uv(root, *arguments):
    done = subprocess.run(["uv", *arguments], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_uv_keeps_the_builds_of_path_and_git_sources(project):
    root, _ = project
    before = (root / "pyproject.toml").read_text()

    refused = extsmith("setup", root, status=1)
    assert "+[[tool.uv.dependency-metadata]]" in refused.stderr
    assert (root / "pyproject.toml").read_text() == before
    done = extsmith("setup", root, "--yes", "--json", "--plain").json

    assert done["target"]["uv"] and not done["warnings"]
    assert "127.0.0.1" not in (root / "pyproject.toml").read_text()
    uv(root, "sync", "--locked")
    code = "import by_path, by_git, unlisted, helper; print(by_path.answer(), by_git.answer(), unlisted.answer())"
    assert uv(root, "run", "python", "-c", code) == "1 2 3"
    assert extsmith("setup", root, "--json").json["nothing_to_do"]

    other = Target(root.with_name("other"))
    plan = other.extsmith("setup", root, "--dry-run", "--json").json
    assert "helper==1.0" in plan["requirements"] and not plan["target"]["uv"]

    extsmith("setup", root, "--undo")
    assert (root / "pyproject.toml").read_text() == before
    assert not (root / "uv.lock").exists()


def test_a_failed_build_takes_back_what_uv_installed(project):
    root, target = project
    (root / "pyproject.toml").write_text(
        PYPROJECT.format(url="").replace(', "by-git"', "").partition("by-git")[0]
    )
    (root / "by_path/module.c").write_text("#error no\n")
    before, installed = snapshot(root), target.contents

    failed = extsmith("setup", root, "--yes", "--plain", status=1)

    assert "running uv sync" in failed.stderr
    assert target.contents == installed
    assert snapshot(root) == before

"""extsmith as users get it: built, installed outside the checkout, and then building for another environment."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from schemas import validated
from servers import conda_program
from support import Target, commit_all, extension_project, module_source

from extsmith.knowledge.versions import all_torch_wheels
from extsmith.model.version import dotted

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--quiet"]
OLDEST, NEWEST = "3.10", dotted(all_torch_wheels()[-1].pythons[-1])


def run(*command, cwd="/", **variables):
    variables = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The working tree's sdist, the wheel that is built from that, and a repository of it."""
    folder = tmp_path_factory.mktemp("release")
    build = [sys.executable, "-m", "hatchling", "build", "--directory", folder, "--target"]
    run(*build, "sdist", cwd=ROOT)
    sdist = next(folder.glob("*.tar.gz"))
    shutil.unpack_archive(sdist, folder)
    unpacked = folder / sdist.name.removesuffix(".tar.gz")
    run(*build, "wheel", cwd=unpacked)
    commit_all(unpacked)
    return {"sdist": sdist, "wheel": next(folder.glob("*.whl")), "git": f"git+{unpacked.as_uri()}"}


@pytest.fixture
def python(shared_cache):
    return lambda version: conda_program(shared_cache.parent / "servers", f"python={version}", "python")


def assert_it_does_its_job(program, target, folder):
    """Each call has a source of its own, so that no cache answers for the compiler."""
    project = extension_project(
        folder / "sample",
        files={"module.cpp": module_source("_C", before=f"int own = {hash(folder) % 10**9};")},
    )
    words = ["install", "--json", "--python", target.folder, "--no-object-cache", project]
    assert validated(run(program, *words), "install")["packages"][0]["files_compiled"] == 1
    assert target.evaluate("import sample; print(sample.answer())") == "42"


def test_the_archives_hold_the_package_and_nothing_stray(release):
    source = ROOT / "src"
    files = (
        file
        for file in (source / "extsmith").rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    )
    with zipfile.ZipFile(release["wheel"]) as wheel, tarfile.open(release["sdist"]) as sdist:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
        tops = {Path(name).parts[1] for name in sdist.getnames()}
    assert (
        packed
        == {str(file.relative_to(source)) for file in files}
        >= {"extsmith/py.typed", "extsmith/schema.json"}
    )
    assert tops == {
        "src",
        "tests",
        "tools",
        "docs",
        "benchmarks",
        "Makefile",
        "README.md",
        "CHANGELOG.md",
        "CONTRIBUTING.md",
        "mkdocs.yml",
        "LICENSE",
        "pyproject.toml",
        "PKG-INFO",
        ".gitignore",
    }


def test_the_wheel_needs_only_what_it_declares(release, target, tmp_path):
    with zipfile.ZipFile(release["wheel"]) as wheel:
        info = next(each for each in zipfile.Path(wheel).iterdir() if each.name.endswith(".dist-info"))
        declared = list(map(Requirement, metadata.PathDistribution(info).requires))
    needed = [each.name for each in declared if not each.marker or each.marker.evaluate({"extra": ""})]
    own = Target(tmp_path / "own", packages=needed)
    for name in ("ninja", "patchelf"):
        (own.folder / "bin" / name).symlink_to(Path(sys.executable).with_name(name))
    run(
        *UV,
        "pip",
        "install",
        "--no-cache",
        "--offline",
        "--no-deps",
        "--python",
        own.python,
        release["wheel"],
    )
    assert_it_does_its_job(own.folder / "bin/extsmith", target, tmp_path)
    assert "install" in run(own.folder / "bin/extsmith", "completion", "bash")


def with_pip(python, source, folder):
    run(python, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--quiet", "--no-compile", source)


def with_uv_tool(python, source, folder, *options):
    places = {"UV_TOOL_DIR": folder / "tools", "UV_TOOL_BIN_DIR": folder / "bin"}
    run(*UV, "tool", "install", "--python", python, *options, source, **places)


def with_pipx(python, source, folder):
    places = {"PIPX_HOME": folder / "home", "PIPX_BIN_DIR": folder / "bin", "PIPX_MAN_DIR": folder / "man"}
    pipx = [*UV, "tool", "run", "--python", python, "pipx"]
    run(
        *pipx,
        "install",
        "--python",
        python,
        "--pip-args=--no-compile",
        source,
        PIPX_DEFAULT_BACKEND="pip",
        **places,
    )


CASES = [
    (install, source, version)
    for version in (OLDEST, NEWEST)
    for install in (with_pip, with_uv_tool, with_pipx)
    for source in ("wheel", "git")
]


@pytest.mark.real
@pytest.mark.parametrize(("install", "source", "version"), [*CASES, (with_pip, "sdist", OLDEST)])
def test_each_way_to_install(install, source, version, release, python, target, tmp_path):
    install(python(version), release[source], tmp_path / "own")
    assert_it_does_its_job(tmp_path / "own/bin/extsmith", target, tmp_path)


@pytest.mark.real
def test_the_lowest_dependencies_work(release, python, target, tmp_path):
    """Each is used: the index and pip, conda-forge's tools, a binary's symbols, and completion."""
    own = tmp_path / "own"
    run(*UV, "venv", "--python", python(OLDEST), own)
    lowest = [
        "--resolution",
        "lowest-direct",
        "--only-binary",
        ":all:",
        "--requirements",
        ROOT / "pyproject.toml",
    ]
    run(*UV, "pip", "install", "--python", own, *lowest)
    run(*UV, "pip", "install", "--python", own, "--no-deps", release["wheel"])
    program = own / "bin/extsmith"
    assert_it_does_its_job(program, target, tmp_path)
    run(program, "install", "--python", target.folder, "six")
    assert target.evaluate("import six; print(six.PY3)") == "True"
    assert validated(run(program, "inspect", "--json", "--python", target.folder, "sample"))["packages"][0][
        "loads"
    ]
    preview = ["env", "--python", target.folder, "--managed-tools", "--dry-run"]
    assert "download" in run(program, *preview, EXTSMITH_CACHE_DIR=tmp_path / "no tools")
    assert all("managed-tools" in run(program, "completion", shell) for shell in ("bash", "zsh", "fish"))

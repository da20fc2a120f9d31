"""The newest commit or release that fits. torch 1.7 lacks the header in NEW."""

import tarfile

import pytest
from support import commit_all, git, setup_script, snapshot, write_files

from extsmith.pipeline.analysis.fit.history import search_history

NEW, OLD = "#include <ATen/cuda/CUDAGraphsUtils.cuh>\n", "#include <ATen/ATen.h>\n"
SWITCHED = """
import os, sys
from setuptools import setup
from torch.utils.cpp_extension import CUDAExtension
wanted = {}
setup(name="demo", ext_modules=[CUDAExtension("attention", ["src/a.cu"])] if wanted else [])
"""


def history(folder, *states):
    """A commit for each, of a text for src/a.cu or of files."""
    commits = []
    for number, state in enumerate(states):
        write_files(
            folder, {"NEWS": str(number), **(state if isinstance(state, dict) else {"src/a.cu": state})}
        )
        commits.append(commit_all(folder))
    return commits


def test_the_newest_of_several_fitting_stretches_is_found(project, check):
    folder = project({})
    commits = history(folder, OLD, NEW, NEW, OLD, OLD + "// more", NEW, NEW + "// more", {})
    before = snapshot(folder)
    answer = check(folder, torch="1.7.1")
    fit = answer.json["fit"]
    assert (fit["newest"]["revision"], fit["broken_by"]["revision"]) == (commits[4], commits[5])
    assert fit["causes"][0]["summary"].startswith("ATen/cuda/CUDAGraphsUtils.cuh was added in torch 1.8")
    assert answer.blocking[0]["fixes"][0]["commands"] == [f"extsmith install {folder} --fit"]
    assert snapshot(folder) == before
    assert check(folder, torch="1.8").json["fit"] is None


@pytest.mark.parametrize("torch", ["2.4", None], ids=["supposed", "installed"])
@pytest.mark.parametrize("before", ["", "import os; os.system('make headers')"], ids=["plain", "generating"])
def test_a_header_that_no_known_torch_has(project, check, torch, before):
    folder = project({"setup.py": f"{before}\n{setup_script('demo')}"})
    texts = (OLD, "#include <torch/csrc/of_the_future.h>\n")
    commits = history(folder, *({"module.cpp": text} for text in texts), {})

    answer = check(folder, torch=torch)

    assert answer.severity == ("warnings" if torch or before else "blocking")
    assert [answer.json["fit"][key]["revision"] for key in ("newest", "broken_by")] == commits[:2]


def test_a_change_to_a_header_or_to_the_script_is_noticed(project, check):
    folder = project({"src/a.cu": '#include "b.h"\n', "src/b.h": OLD})
    commits = history(folder, {}, {"src/b.h": NEW}, {"src/c.cu": NEW}, {"src/b.h": OLD}, {})
    assert check(folder, torch="1.7.1").json["fit"]["newest"]["revision"] == commits[0]


def test_the_culprit_is_found_behind_a_merge(project, check):
    folder = project({})
    (base,) = history(folder, OLD)
    git(folder, "checkout", "--quiet", "-b", "side")
    side = history(folder, OLD + "// more", NEW, NEW + "// more")
    git(folder, "checkout", "--quiet", "-")
    git(folder, "merge", "--quiet", "--no-ff", "--no-edit", "side")
    fit = check(folder, torch="1.7.1").json["fit"]
    assert (fit["newest"]["revision"], fit["broken_by"]["revision"]) == (base, side[1])


def test_a_commit_that_builds_nothing_does_not_fit(project, check):
    folder = project({})
    history(folder, {}, NEW)
    answer = check(folder, torch="1.7.1")
    assert answer.json["fit"]["newest"] is None and answer.json["fit"]["revisions_read"] == 2


def test_a_variable_becomes_the_option_of_an_older_script(project, check, monkeypatch):
    folder = project({"setup.py": SWITCHED.format('"--attention" in sys.argv')})
    by_variable = {"setup.py": SWITCHED.format('os.environ.get("DEMO_ATTENTION") == "1"')}
    commits = history(folder, OLD, NEW, by_variable)
    monkeypatch.setenv("DEMO_ATTENTION", "1")
    fit = check(folder, torch="1.7.1").json["fit"]
    assert (fit["newest"]["revision"], fit["config_settings"]) == (
        commits[0],
        [["--build-option", "--attention"]],
    )
    history(folder, {"setup.py": SWITCHED.format("False")})
    dropped = check(folder, torch="1.8")
    assert dropped.blocking[0]["code"] == "extension-not-built"
    assert dropped.json["fit"]["newest"]["revision"] == commits[2]


def test_a_variable_that_no_revision_reads_is_only_a_warning(project, check, monkeypatch):
    folder = project({})
    history(folder, OLD)
    monkeypatch.setenv("DEMO_COLOURS", "1")
    assert check(folder).severity == "warnings"


@pytest.mark.parametrize("thinning", ["--depth=1", "--filter=blob:none"])
def test_a_thin_clone_is_completed_only_in_a_private_copy(project, check, tmp_path, monkeypatch, thinning):
    origin, clone = project({}), tmp_path / "clone"
    commits = history(origin, OLD, NEW, {})
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--quiet", thinning, origin.as_uri(), clone)
    before = snapshot(clone)
    fit = check(clone, torch="1.7.1").json["fit"]
    assert fit["newest"] is None and "private copy" in fit["limit"] and snapshot(clone) == before

    def as_for_install(repository, fitter, **options):
        return search_history(repository, fitter, **{**options, "may_fetch": True})

    monkeypatch.setattr("extsmith.pipeline.analysis.alternatives.search_history", as_for_install)
    assert check(clone, torch="1.7.1").json["fit"]["newest"]["revision"] == commits[0]


def test_a_project_below_the_top_of_a_git_url(project, check, tmp_path):
    top = tmp_path / "top"
    write_files(top / "bindings", {"setup.py": (project({}) / "setup.py").read_text()})
    commits = history(top, {"bindings/src/a.cu": OLD}, {"bindings/src/a.cu": NEW})
    answer = check(f"git+{top.as_uri()}#subdirectory=bindings", torch="1.7.1")
    assert answer.json["fit"]["newest"]["revision"] == commits[0]


def test_the_newest_release_that_fits(project, check, tmp_path):
    shelf = tmp_path / "shelf"
    shelf.mkdir()
    for version, text in {"0.9": OLD, "1.0": NEW, "1.1": OLD, "1.2": NEW, "2.0": NEW}.items():
        with tarfile.open(shelf / f"demo-{version}.tar.gz", "w:gz") as archive:
            archive.add(project({"src/a.cu": text}), f"demo-{version}")

    def found(spec):
        fit = check(spec, "--no-index", "-f", shelf, torch="1.7.1").json["fit"]
        return fit["newest"]["revision"], fit["broken_by"]["revision"]

    assert found("demo") == found("demo==1.0") == ("1.1", "1.2")
    assert found("demo<1.1") == ("0.9", "1.0")
    offline = check("demo>=1.2", "--no-index", "--offline", "-f", shelf, torch="1.7.1")
    assert offline.blocking[0]["code"] == "torch-too-old" and offline.json["fit"]["revisions_read"] == 2

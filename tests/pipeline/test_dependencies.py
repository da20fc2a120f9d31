"""Dependencies that are extensions resolve as they do with pip."""

import json

import pytest
from c_projects import named_project
from support import commit_all

DEP = "import dep; print(dep.answer())"


@pytest.fixture
def releases(index, tmp_path):
    for version in (1, 2):
        project = named_project(tmp_path / f"dep{version}", "dep", version=f"{version}.0", value=version)
        index.add_source(project, "dep", f"{version}.0")


def test_a_dependency_given_by_url(target, index, tmp_path):
    commit = commit_all(named_project(tmp_path / "dep", "dep", value=7))
    index.add_pure_wheel("plain", requires=["dep"])
    url = f"git+file://localhost{tmp_path}/dep"

    target.install(named_project(tmp_path / "top", "top", f"dep @ {url}", "plain"))

    assert target.evaluate(f"import top, plain; {DEP}") == "7"
    assert url in (target.site / "top-1.0.dist-info/METADATA").read_text()
    origin = json.loads((target.site / "dep-1.0.dist-info/direct_url.json").read_text())
    assert origin["vcs_info"]["commit_id"] == commit


@pytest.mark.parametrize("requirement", ["dep<2", "middle"])
def test_a_later_project_needs_an_older_release(target, index, releases, tmp_path, requirement):
    index.add_pure_wheel("middle", requires=["dep<2"])
    first = named_project(tmp_path / "first", "first", "dep")
    target.install(first, named_project(tmp_path / "second", "second", requirement))
    assert target.evaluate(DEP) == "1"


def test_a_real_conflict_is_still_reported(target, releases, tmp_path):
    result = target.install("dep>=2", named_project(tmp_path / "top", "top", "dep<2"), status=1)
    assert result.code == "requirement-conflict"

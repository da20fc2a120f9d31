"""Projects that are asked for by name, and whose source is only in a repository."""

import hashlib
import json

import pytest
from c_projects import named_project
from support import commit_all, git, write_files

VALUE = "import sample; print(sample.answer())"


@pytest.fixture
def noted(tmp_path, monkeypatch, index):
    """Writes the notes on `sample`, whose repository has the releases 2.0 and 3.0 and then a later commit."""
    repository = tmp_path / "repository"
    for number in (2, 3, 4):
        named_project(repository, "sample", version=f"{number}.0", value=number)
        commit_all(repository)
        git(repository, "tag", f"v{number}")
    monkeypatch.setenv("EXTSMITH_NOTES", str(tmp_path / "notes.toml"))

    def write(*lines):
        entry = ["[[project]]", "name = 'sample'", f"repository.url = '{repository.as_uri()}'", *lines]
        entry.append("repository.releases = { '2.0' = 'v2', '3.0' = 'v3' }")
        write_files(tmp_path, {"notes.toml": "\n".join(entry)})

    write()
    return write


def planned(target, *arguments, **options):
    """The tag that would be built, or else what is left to pip; and the notes and warnings."""
    report = target.install("--dry-run", *arguments, **options).json
    chosen = [package["spec"].rpartition("@")[2] for package in report["packages"]] + report["left_to_pip"]
    return chosen, " ".join(report["notes"] + report["warnings"])


def test_the_newest_release_is_installed_and_later_built_again(target, noted, tmp_path):
    notes = target.install("sample").json["notes"]
    assert target.evaluate(VALUE) == "3" and f"{tmp_path}/repository@v3" in " ".join(notes)
    origin = json.loads((target.site / "sample-3.0.dist-info/direct_url.json").read_text())
    assert origin["vcs_info"]["requested_revision"] == "v3"
    assert planned(target, "sample")[0] == ["v3"]


def test_a_lock_keeps_the_release(target, noted, tmp_path):
    target.install("sample<3", "--lock", tmp_path / "x.lock")
    target.install("sample", "--lock", tmp_path / "x.lock", PIP_UPGRADE=1)
    assert target.evaluate(VALUE) == "2"


def test_a_lock_repeats_a_project_whose_name_only_the_command_gave(target, noted, tmp_path):
    repository, lock = tmp_path / "repository", tmp_path / "x.lock"
    script = (repository / "setup.py").read_text().replace('name="sample"', 'name=open("NAME").read()')
    commit_all(write_files(repository, {"setup.py": script, "NAME": "sample"}))
    git(repository, "tag", "--force", "v3")
    target.install("sample", "--lock", lock)

    assert target.install("--lock", lock).package["name"] == "sample"
    assert target.install(f"git+{repository.as_uri()}", "--lock", lock).package["name"] == "sample"


def test_a_mistyped_publisher_is_refused_and_not_built_past(target, noted):
    cause = target.install("sample", "--publishers", "astrl", status=2).json["causes"][0]
    assert "'astrl'" in cause["summary"]


def test_a_dependency_comes_from_the_repository_too(target, noted, tmp_path):
    target.install(named_project(tmp_path / "app", "app", "Sample"))
    assert target.evaluate(VALUE) == "3"


def test_an_unknown_version_lists_the_known_ones(target, noted):
    cause = target.install("sample>3", status=2).json["causes"][0]
    assert "3.0, 2.0" in cause["fixes"][0]["summary"]


def test_an_old_release_on_pypi_is_taken_as_pip_takes_it(target, noted, index):
    noted("repository.pypi_versions = '<2'")
    index.add_pure_wheel("sample", "1.0")
    chosen, said = planned(target, "sample")
    assert chosen == ["sample"] and "extsmith install sample==3.0" in said
    assert planned(target, "sample>=2")[0] == ["v3"]


def test_a_private_index_with_the_name_is_the_only_source(target, noted, index):
    index.add_pure_wheel("sample", "1.0")
    assert planned(target, "sample") == (["sample"], "")
    assert "no release fits" in target.install("sample>=2", status=2).json["causes"][0]["summary"]


@pytest.mark.parametrize("variable", ["PIP_NO_INDEX=1", "PIP_ONLY_BINARY=:all:", "PIP_ONLY_BINARY=Sample"])
def test_settings_that_rule_out_a_repository(target, noted, variable):
    result = target.install("sample", status=2, **dict([variable.split("=")]))
    assert "no package named sample" in result.json["causes"][0]["summary"]


def test_a_hash_rules_out_a_repository(target, noted, tmp_path):
    write_files(tmp_path, {"r.txt": f"sample==3.0 --hash=sha256:{hashlib.sha256().hexdigest()}"})
    result = target.install("-r", tmp_path / "r.txt", status=2)
    assert "no package named sample" in result.json["causes"][0]["summary"]


def test_offline_a_repository_on_this_machine_is_used(target, noted, tmp_path):
    own_cache = tmp_path / "cache"  # the shared one has other tests' downloads of `sample`
    assert planned(target, "--offline", "sample", EXTSMITH_CACHE_DIR=own_cache)[0] == ["v3"]


def test_another_project_with_the_name(target, noted, index, tmp_path):
    noted("repository.pypi_versions = '>=7'", "repository.pypi_project = 'a web toolkit'")
    index.add_pure_wheel("sample", "7.1")
    chosen, said = planned(target, "sample")
    assert chosen == ["v3"] and "a web toolkit" in said and "sample==7.1" in said
    chosen, said = planned(target, "sample==7.1")
    assert chosen == ["sample==7.1"] and "a web toolkit" in said
    write_files(tmp_path, {"r.txt": "sample"})
    chosen, said = planned(target, "-r", tmp_path / "r.txt")
    assert chosen == ["sample"] and "repository@v3" in said

"""The whole of `install`: the packages that are left to pip come from the same places as those that are built."""

import itertools

import pytest
from listings import distribution, taken_by_pip, wheel

# extsmith builds a source itself if its setup.py imports torch.
BUILT = {"setup": "import torch"}


def files_in(target, *names):
    return target.evaluate(
        f"import {', '.join(names)}; print({', '.join(f'{n}.FILE' for n in names)})"
    ).split()


def add(served, index, filename, *metadata, **more):
    return served.add(index, filename, distribution(filename, metadata, **more))


@pytest.fixture
def confusable(served):
    """Index b has a later release of each of a's packages."""
    add(served, "a", "top-1.tar.gz", "Requires-Dist: dep", **BUILT)
    add(served, "a", wheel("dep", "1"))
    add(served, "b", "top-9.tar.gz", "Requires-Dist: dep", **BUILT)
    add(served, "b", wheel("dep", "9"))


def test_a_files_index_drops_the_extras_for_builds_and_for_pip(served, confusable, target, lay_out):
    lay_out({"PIP_EXTRA_INDEX_URL": "{b}", "/r.txt": "-i {a}\ntop"})
    assert target.install("-r", f"{served.url}/r.txt").package["name"] == "top"
    assert files_in(target, "top", "dep") == ["top-1.tar.gz", wheel("dep", "1")]
    assert not any(path.startswith("/b/") for path in served.requests)


def test_the_commands_index_keeps_them(served, confusable, target, lay_out):
    lay_out({"PIP_EXTRA_INDEX_URL": "{b}"})
    target.install("top", "-i", f"{served.url}/a")
    assert files_in(target, "top", "dep") == ["top-9.tar.gz", wheel("dep", "9")]


def test_uvs_first_index_holds_for_builds_for_pip_and_for_its_isolated_builds(
    served, confusable, target, lay_out
):
    add(served, "b", "plain-1.tar.gz", build_requires=["dep"], script="import dep; assert '-1-' in dep.FILE")
    with (target.folder / "pyvenv.cfg").open("a") as configuration:
        configuration.write("uv = 0.9.0\n")
    lay_out({"UV_INDEX": "{a}", "UV_DEFAULT_INDEX": "{b}"})

    assert target.install("top", "plain").json["left_to_pip"] == ["plain"]

    assert files_in(target, "top", "dep", "plain") == ["top-1.tar.gz", wheel("dep", "1"), "plain-1.tar.gz"]
    assert not {"/b/top/", "/b/dep/"} & set(served.requests)


def test_constraints_give_a_url_and_replace_an_installed_dependency(served, confusable, target, lay_out):
    lay_out({"PIP_INDEX_URL": "{b}", "PIP_EXTRA_INDEX_URL": "{a}"})
    target.install("dep")
    lay_out({"PIP_CONSTRAINT": "{server}/c.txt", "/c.txt": "top @ {a}/files/top-1.tar.gz\ndep<9"})
    target.install("top")
    assert files_in(target, "top", "dep") == ["top-1.tar.gz", wheel("dep", "1")]


def test_hashes_in_constraints_and_required_by_a_variable(served, target, lay_out):
    top = add(served, "a", "top-1.tar.gz", "Requires-Dist: dep", **BUILT)
    hashes = f"top==1 --hash={top}\ndep==1 --hash={add(served, 'a', wheel('dep', '1'))}"
    lay_out({"PIP_INDEX_URL": "{a}", "PIP_REQUIRE_HASHES": "1", "PIP_CONSTRAINT": "c.txt", "c.txt": hashes})
    target.install("top", "dep")
    assert files_in(target, "top", "dep") == ["top-1.tar.gz", wheel("dep", "1")]


def test_an_installed_version_that_fits_stays(served, confusable, target, lay_out):
    lay_out({"PIP_INDEX_URL": "{a}", "PIP_EXTRA_INDEX_URL": "{b}"})
    target.install("top==1")
    assert taken_by_pip(target.folder, "top") == []

    notes = target.install("top").json["notes"]

    assert files_in(target, "top") == ["top-1.tar.gz"] and any("top==9" in note for note in notes)


def test_a_release_that_its_metadata_or_another_entry_rules_out(served, target, lay_out):
    for version, metadata in (("1", ()), ("2", ()), ("3", ["Requires-Python: <3"])):
        add(served, "a", f"top-{version}.tar.gz", *metadata, **BUILT)
    add(served, "a", wheel("user", "1"), "Requires-Dist: top!=2")
    lay_out({"PIP_INDEX_URL": "{a}"})
    by_pip = taken_by_pip(target.folder, "top", "user")

    target.install("top", "user")

    assert files_in(target, "top", "user") == sorted(url.rpartition("/")[2] for url in by_pip)
    assert files_in(target, "top") == ["top-1.tar.gz"]


def test_a_dependency_that_is_refused(served, confusable, target, lay_out):
    served.statuses["/a/dep/"] = itertools.repeat(403)
    lay_out({"PIP_INDEX_URL": "{a}"})
    (cause,) = target.install("top", status=1).json["causes"]
    assert "access was refused" in cause["summary"] and "403" in cause["evidence"][0]["text"]

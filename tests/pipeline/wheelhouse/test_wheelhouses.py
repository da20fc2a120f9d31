"""Which wheel `install` takes, the matrix of `build`, and `install --repair`."""

import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from importlib import metadata

import pytest
from binary_support import (
    C10,
    IN_EVERY_TORCH,
    IN_NO_TORCH,
    SUFFIX,
    TAG,
    TORCH_LIB,
    holding,
    in_process,
    library,
    module,
    unzip,
    wheel,
)
from gpu_code import container
from support import Target, write_files

from extsmith.binary.wheel import copy_with_build_tag, read_wheel, write_wheel
from extsmith.model.errors import UsageError
from extsmith.pipeline.wheelhouse.folder import check_index_possible, update_index
from extsmith.report.progress import Progress

TORCH = metadata.version("torch").partition("+")[0]
FOR_THIS_TORCH = f"0_torch{TORCH}-{TAG}"

# A backend that needs no setuptools and imports no torch, so that a build takes a second.
BACKEND = f"""
import os, subprocess, zipfile
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    subprocess.run(["gcc", "-shared", "-fPIC", "module.c", "-o", "built", "-L{TORCH_LIB}", "-lc10"], check=True)
    options = (config_settings or {{}}).get("mode"), os.environ.get("SAMPLE_FEATURE")
    name, info = "sample-1.0-{TAG}.whl", "sample-1.0.dist-info"
    with zipfile.ZipFile(os.path.join(wheel_directory, name), "w") as archive:
        archive.write("built", "sample/_C{SUFFIX}")
        archive.writestr("sample/__init__.py", "OPTIONS = %r" % (options,))
        archive.writestr(info + "/METADATA", "Metadata-Version: 2.1\\nName: sample\\nVersion: 1.0\\n")
        archive.writestr(info + "/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: {TAG}\\n")
        archive.writestr(info + "/RECORD", "")
    return name
"""


def quick_project(folder):
    files = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        '[project]\nname = "sample"\nversion = "1.0"',
        "backend.py": BACKEND,
        "setup.py": "import backend",
        "module.c": "#if 0\n#include <c10/util/Exception.h>\n#endif\n" + module("_C", IN_EVERY_TORCH),
    }
    return write_files(folder, files)


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    (folder / "code").write_bytes(container("sm_80"))
    sources = {
        "good": module("_C", IN_EVERY_TORCH),
        "stale": module("_C", IN_NO_TORCH),
        "sm80": module("_C", IN_EVERY_TORCH) + holding(".nv_fatbin", folder / "code"),
    }
    return {name: library(folder / f"{name}.so", source, *C10) for name, source in sources.items()}


@pytest.fixture
def house(tmp_path, libraries):
    def add(kind, start="", **options):
        return wheel(
            tmp_path / "house",
            {"sample/__init__.py": start, f"sample/_C{SUFFIX}": libraries[kind]},
            **options,
        )

    return add


def add_source(project, folder, version="1.0"):
    folder.mkdir(exist_ok=True)
    with tarfile.open(folder / f"sample-{version}.tar.gz", "w:gz") as archive:
        archive.add(project, f"sample-{version}")


@pytest.fixture
def choose(target, index, tmp_path, capsys, monkeypatch):
    """What a dry run would take: a wheel's name, or None for a build. Then the notes."""
    from extsmith.pipeline import job

    machine = job.probe_machine(job.Settings(cache_dir=tmp_path / "cache", python=str(target.folder)))
    monkeypatch.setattr(job, "probe_machine", lambda _: machine)
    monkeypatch.delenv("EXTSMITH_CPU_ONLY")

    def run(*words, status=0):
        report = in_process(capsys, "install", "--dry-run", "-f", tmp_path / "house", *words, status=status)
        if status:
            return report["causes"][0]
        taken = report["packages"][0]["prebuilt"]
        return taken and taken.rpartition("/")[2].replace("%2B", "+"), " ".join(report["notes"])

    return run


def test_the_wheel_that_fits_is_taken_and_else_the_source_is_built(house, choose, tmp_path):
    add_source(quick_project(tmp_path / "p"), tmp_path / "house")
    house("stale", tag=f"9-{TAG}")
    house("good", version="1.0+pt113cpu")
    house("good", tag=f"8-{TAG}", requires=["torch==1.9.0"])
    house("good", tag=f"7-{TAG}").write_bytes(b"PK\3\4")
    (tmp_path / "list.txt").write_text("sample")

    taken, notes = choose("sample")
    assert taken is None and choose("-r", tmp_path / "list.txt")[0] is None
    assert all(why in notes for why in ("lacks 1 symbol", "for torch 1.13", "torch==1.9.0", "cut short"))

    fitting = house("good")
    assert choose("sample")[0] == choose("-r", tmp_path / "list.txt")[0] == fitting.name

    house("good", tag=FOR_THIS_TORCH)
    add_source(tmp_path / "p", tmp_path / "house", "2.0")
    taken, notes = choose("sample")
    assert taken is None and "sample==1.0" in notes


def test_a_wheel_is_not_taken_if_it_may_lack_an_option(house, choose, tmp_path, monkeypatch):
    add_source(quick_project(tmp_path / "p"), tmp_path / "house")
    published = house("good")
    monkeypatch.setenv("UNRELATED", "1")
    assert choose("sample", "--jobs", "1")[0] == published.name
    for words, why in ((("-C", "mode=fast"), "may lack -C mode=fast"), (("--rebuild",), "--rebuild")):
        taken, notes = choose("sample", *words)
        assert taken is None and why in notes

    monkeypatch.setenv("SAMPLE_FEATURE", "1")
    taken, notes = choose("sample")
    assert taken is None and "may lack SAMPLE_FEATURE=1" in notes

    record = {"torch": TORCH, "reads": ["SAMPLE_FEATURE"], "options": {"variables": {"SAMPLE_FEATURE": "1"}}}
    with_feature = house("good", tag=FOR_THIS_TORCH, record=record)
    assert choose("sample")[0] == with_feature.name
    monkeypatch.setenv("SAMPLE_FEATURE", "2")
    assert choose("sample")[0] is None


def test_with_no_source_an_older_wheel_or_a_refusal(house, choose, tmp_path):
    house("stale", version="3.0")
    older = house("sm80", version="2.0")
    wheel(tmp_path / "house", {"sample.py": ""}, version="0.1", tag="py3-none-any")

    assert choose("sample")[0] == choose("sample", "--arch", "8.6")[0] == older.name
    cause = choose("sample", "--arch", "9.0", status=1)
    assert "no source release" in cause["summary"]
    assert any("none of that runs on sm_90" in each["text"] for each in cause["evidence"])


def test_a_delivered_wheel_is_whole_and_its_index_lists_it(house, tmp_path):
    unzip(house("good"), tmp_path / "tree")
    write_wheel(tmp_path / "tree", "sample-1.0.dist-info", tmp_path / "plain.whl")
    out = write_files(tmp_path / "out", {"index.html": "the user's own", "junk-1-py3-none-any.whl": ""})
    names = [f"sample-1.0-0_torch{torch}_cpu-{TAG}.whl" for torch in ("2.4.1", "2.5.1")]
    for name in names:
        copy_with_build_tag(
            read_wheel(tmp_path / "plain.whl"), name.split("-")[2], {"torch": "2"}, out / name
        )
    pure = wheel(out, {"a.py": ""}, "Pure_Name", "1+x", "py3-none-any")

    with Progress(quiet=True) as progress:
        every, first, _ = update_index(out, progress)

    assert (out / "index.html").read_text() == "the user's own" and "junk" in progress.warnings[0]
    assert [name in (every / "sample/index.html").read_text() for name in names] == [True, True]
    assert [name in (first / "sample/index.html").read_text() for name in names] == [True, False]
    assert pure.name.replace("+", "%2B") + "#sha256=" in (first / "pure-name/index.html").read_text()
    unzip(out / names[0], tmp_path / "again")
    write_wheel(tmp_path / "again", "sample-1.0.dist-info", tmp_path / "again.whl")
    records = [
        zipfile.ZipFile(each).read("sample-1.0.dist-info/RECORD")
        for each in (out / names[0], tmp_path / "again.whl")
    ]
    assert sorted(records[0].split()) == sorted(records[1].split())
    assert "Build: 0_torch2.4.1_cpu" in (tmp_path / "again/sample-1.0.dist-info/WHEEL").read_text()
    with pytest.raises(UsageError, match="did not make"):
        check_index_possible(write_files(tmp_path / "theirs", {"simple/notes.txt": ""}))


def test_repair_rebuilds_what_broke_with_its_recorded_options(
    target, libraries, tmp_path, capsys, monkeypatch
):
    quick_project(tmp_path / "p")
    monkeypatch.setenv("SAMPLE_FEATURE", "on")
    monkeypatch.chdir(tmp_path)
    in_process(capsys, "install", "--python", target.folder, "./p", "-C", "mode=fast", "--no-object-cache")
    repair = ("install", "--python", target.folder, "--repair", "--no-object-cache")
    assert in_process(capsys, *repair)["packages"] == []

    shutil.copy(libraries["stale"], target.site / f"sample/_C{SUFFIX}")  # as a torch upgrade leaves it
    (target.site / "sample/__init__.py").write_text("")
    unzip(wheel(tmp_path, {"theirs/ops.so": libraries["stale"]}, "theirs"), target.site)
    monkeypatch.setenv("SAMPLE_FEATURE", "off")
    monkeypatch.chdir("/")
    report = in_process(capsys, *repair, status=1)

    assert {each["title"]: each["status"] for each in report["builds"]} == {
        "sample 1.0": "done",
        "theirs 1.0": "failed",
    }
    assert "left alone" in report["causes"][0]["summary"]
    assert target.evaluate("import sample; print(sample.OPTIONS)") == "('fast', 'on')"
    assert in_process(capsys, "inspect", "--python", target.folder, "sample")["packages"][0]["fits"]

    shutil.copy(libraries["stale"], target.site / f"sample/_C{SUFFIX}")
    shutil.rmtree(tmp_path / "p")
    assert "is gone" in in_process(capsys, *repair, "sample", status=1)["causes"][0]["summary"]


@pytest.mark.real
def test_a_wheel_that_fails_its_import_gives_way_to_a_build(target, index, house, tmp_path):
    add_source(quick_project(tmp_path / "p"), tmp_path / "house")
    house("good", start="raise RuntimeError('made for another release')")

    result = target.install("sample", "-f", tmp_path / "house")

    assert result.package["prebuilt"] is None and "importing it fails" in " ".join(result.json["notes"])
    assert target.evaluate("import sample; print(sample.OPTIONS)") == "(None, None)"


@pytest.mark.real
def test_a_dependency_in_a_wheelhouse_is_inspected_too(target, index, house, tmp_path):
    house("stale", tag=f"9-{TAG}")
    house("good")
    index.add_pure_wheel("app", requires=["sample"])

    target.install("app", "-f", tmp_path / "house")

    assert target.evaluate("import torch, app, sample._C; print('loaded')") == "loaded"


@pytest.mark.real
def test_a_matrix_makes_its_environment_and_pip_and_uv_install_from_its_index(index, tmp_path):
    """The index's "torch" only points at the test runner's, to spare the download."""
    lender, bare = Target(tmp_path / "lender"), Target(tmp_path / "bare", packages=())
    wheel(tmp_path / "links", {"lent.pth": str(lender.site)}, "torch", TORCH, "py3-none-any")
    index.add_pure_wheel("setuptools", "0.1", code="")
    out, words = tmp_path / "out", ("--torch", f"{TORCH},1.7.1", "-f", tmp_path / "links", "--json")

    report = bare.extsmith("build", quick_project(tmp_path / "p"), "-o", out, *words).json

    assert [each["status"] for each in report["builds"]] == ["done", "skipped"]
    assert bare.contents == [] and f"-0_torch{TORCH}_" in report["packages"][0]["wheel"]
    url = (out / report["indexes"][1]).as_uri()
    for number, installer in enumerate(
        (["pip", "--python", "{}", "install"], ["uv", "pip", "install", "--python", "{}"])
    ):
        target = Target(tmp_path / f"target{number}")
        command = [sys.executable, "-m", *(word.format(target.python) for word in installer)]
        subprocess.run([*command, "--index-url", url, "sample==1.0"], check=True)
        assert target.evaluate("import torch, sample._C; print(sample.OPTIONS)") == "(None, None)"
    taken = Target(tmp_path / "third").install("sample", "-i", (out / "simple").as_uri()).package
    assert taken["prebuilt"] and taken["files_compiled"] is None


def test_a_wheel_tuned_to_its_builders_processor_is_not_taken(house, choose, tmp_path, monkeypatch):
    add_source(quick_project(tmp_path / "p"), tmp_path / "house")
    monkeypatch.setenv("CXXFLAGS", "-march=native")
    options = {"variables": {"CXXFLAGS": "-march=native"}}
    house("good", tag=FOR_THIS_TORCH, record={"torch": TORCH, "reads": [], "options": options})

    taken, notes = choose("sample")

    assert taken is None and "the processor of the machine that built it" in notes


def test_inspect_judges_each_wheel_of_a_folder(house, target, tmp_path, capsys):
    house("good", version="1.0")
    house("good", version="2.0").write_bytes(b"PK\3\4")
    second_download = shutil.copy(house("stale", version="3.0"), tmp_path / "sample.whl.1")

    report = in_process(
        capsys, "inspect", "--python", target.folder, tmp_path / "house", second_download, status=1
    )

    codes = [[cause["code"] for cause in each["causes"]] for each in report["packages"]]
    assert codes == [[], ["bad-input"], ["torch-abi-mismatch"], ["torch-abi-mismatch"]]


def test_an_editable_install_that_lost_its_libraries_or_folder_is_reported(
    libraries, target, tmp_path, capsys
):
    project = write_files(tmp_path / "project", {"setup.py": ""})
    origin = {"url": project.as_uri(), "dir_info": {"editable": True}}
    record = {"format": 1, "source": origin, "options": {}, "libraries": [f"_C{SUFFIX}"]}
    files = {"direct_url.json": json.dumps(origin), "extsmith-install.json": json.dumps(record)}
    unzip(
        wheel(tmp_path, {f"sample-1.0.dist-info/{name}": text for name, text in files.items()}), target.site
    )

    def causes(status):
        report = in_process(capsys, "inspect", "--python", target.folder, status=status)
        return " ".join(cause["summary"] for cause in report["causes"])

    assert "no longer holds the libraries" in causes(1)
    shutil.copy(libraries["good"], project / f"_C{SUFFIX}")
    assert causes(0) == ""
    shutil.rmtree(project)
    assert "is gone" in causes(1)


def test_the_index_follows_wheels_that_were_added_or_removed_by_hand(house, tmp_path, capsys):
    old, _ = (house("good", tag=f"0_torch{torch}_cpu-{TAG}") for torch in ("2.4.1", "2.5.1"))
    out = write_files(tmp_path / "house", {"torch1.0_cpu/index.html": "the user's own"})
    assert len(in_process(capsys, "build", "--write-index", "-o", out)["indexes"]) == 3
    old.unlink()
    theirs = dict.fromkeys(
        ("simple/.htaccess", "simple/other/index.html", "simple/sample/a.tar.gz"), "theirs"
    )
    write_files(out, theirs)

    in_process(capsys, "build", "--write-index", "-o", out)

    assert all((out / name).read_text() == "theirs" for name in theirs)
    assert sorted(each.name for each in out.glob("torch*")) == ["torch1.0_cpu", "torch2.5.1_cpu"]
    assert old.name not in (out / "simple/sample/index.html").read_text()
    in_process(capsys, "build", "--write-index", "-o", tmp_path / "empty", status=2)


@pytest.mark.real
def test_the_options_that_a_lock_supplies_are_recorded_as_given(target, tmp_path, capsys, monkeypatch):
    project, lock = quick_project(tmp_path / "p"), tmp_path / "build.lock"
    words = ("--python", target.folder, "--lock", lock, "--no-object-cache")
    recordable = {"SAMPLE_FEATURE": "on", "SKBUILD_BUILD_VERBOSE": "1"}
    with monkeypatch.context() as first_machine:
        for name, value in (recordable | {"CXX": "g++", "CXXFLAGS": "-O3 -I/opt/include"}).items():
            first_machine.setenv(name, value)
        in_process(capsys, "build", project, "-C", "mode=fast", "-o", tmp_path / "first", *words)

    refusal = in_process(capsys, "build", "-o", tmp_path / "second", *words, status=1)["causes"][0]
    assert "does not hold the value of CXXFLAGS" in refusal["summary"]
    monkeypatch.setenv("CXXFLAGS", "")
    in_process(capsys, "build", "-o", tmp_path / "second", *words)

    options = read_wheel(next(tmp_path.glob("second/*.whl"))).build_record["options"]
    assert options["variables"] == recordable and options["config_settings"] == [["mode", "fast"]]


def test_repair_says_when_a_recorded_source_has_changed_or_moved(libraries, target, tmp_path, capsys):
    (archive := tmp_path / "one-1.0.tar.gz").write_text("since replaced")
    sources = {
        "one": {"url": archive.as_uri(), "archive_info": {"hashes": {"sha256": "0" * 64}}},
        "two": {"url": (tmp_path / "moved").as_uri(), "vcs_info": {"vcs": "git", "commit_id": "0" * 40}},
    }
    for name, source in sources.items():
        record = json.dumps({"format": 1, "source": source, "options": {}})
        files = {f"{name}/ops.so": libraries["stale"], f"{name}-1.0.dist-info/extsmith-install.json": record}
        unzip(wheel(tmp_path, files, name), target.site)

    one, two = in_process(capsys, "install", "--repair", "--python", target.folder, status=1)["causes"]

    assert "has changed since" in one["summary"] and "no git repository" in two["summary"]

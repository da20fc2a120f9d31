"""The private copy of a folder shows what the folder shows, and keeps a build's writes to itself."""

import os
import subprocess

import pytest
from support import commit_all, everything_in, git, write_files

from extsmith.fetch.copying import copy_with_surroundings
from extsmith.fetch.folders import top_of, tree_digest
from extsmith.fetch.git import clone
from extsmith.pipeline.lockfile.trees import Pristine

QUESTIONS = (
    "git diff-index --quiet HEAD; echo $?; git describe --tags --dirty; git status --porcelain; git branch -a; "
    "git submodule status; git rev-parse --show-prefix; git log --oneline; git config user.motto"
)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "the user's"


@pytest.fixture
def copy(tmp_path_factory):
    def copied(project):
        cache = tmp_path_factory.mktemp("cache")
        return copy_with_surroundings(project, project, cache / "root", cache)

    return copied


def sparse(file, size):
    with file.open("wb") as stream:
        stream.truncate(size)


def shell(script, folder):
    return subprocess.run(script, shell=True, cwd=folder, capture_output=True, text=True).stdout


def test_a_copy_has_all_but_the_leftovers_of_setuptools(home, copy):
    kept = [
        "build/lib/libcore.a",
        "out/CMakeCache.txt",
        "node_modules/a/a.h",
        "p/_C.abi3.so",
        "env/pyvenv.cfg",
    ]
    stale = ["build/temp.linux-x86_64-cpython-311/a.o", "build/lib.linux-x86_64-cpython-311/p/gone.py"]
    write_files(home, {f"project/{name}": name for name in (*kept, *stale)})

    project = copy(home / "project")

    assert [(project / name).read_text() for name in kept] == kept
    assert not any((project / name).exists() for name in stale)


def test_everything_above_and_beside_is_there(home, copy):
    write_files(home, {"a/b/project/setup.py": "", ".hidden/x": "hidden", "a/VERSION": "3"})
    write_files(home, {f"large/{number}.h": str(number) for number in range(1100)})
    (home / "a/b/project/shared").symlink_to("../../../large")

    project = copy(home / "a/b/project")

    assert shell("cat ../../VERSION ../../../.hidden/x ../../../large/7.h shared/8.h", project) == "3hidden78"


def test_writes_stay_in_the_copy(home, copy):
    files = {"project/build.sh": "make -C ../named", "project/src/a.h": "", "small/build/a": ""}
    write_files(home, files | {f"named/{number}.c": "" for number in range(1100)})
    (home / "project/absolute").symlink_to(home / "project/src")
    (home / "project/not yet").symlink_to(home / "project/src/later.h")
    sparse(home / "project/table.bin", 65 << 20)
    before = everything_in(home)

    targets = "table.bin absolute/a.h 'not yet' ../small/build/a ../small/new ../named/new ../new"
    assert shell(f'set -e; for f in {targets}; do echo > "$f"; done; cat src/later.h', copy(home / "project"))

    assert everything_in(home) == before


def test_data_sets_are_linked_and_still_count(home, copy):
    project = write_files(home / "project", {f"data/images/{number}.jpg": "" for number in range(5001)})
    sparse(project / "weights.bin", 50 << 30)

    copied = copy(project)
    digest = tree_digest(copied)

    assert (copied / "weights.bin").is_symlink()
    assert len(list((copied / "data/images").iterdir())) == 5001 and not (copied / "data/images").is_symlink()
    assert tree_digest(copy(project)) == digest
    status = (project / "weights.bin").stat()
    with (project / "weights.bin").open("r+b") as stream:
        stream.write(b"new")
    os.utime(project / "weights.bin", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert tree_digest(copy(project)) != digest


@pytest.mark.parametrize(("folder", "count"), [("data", 100_001), ("../data", 300)])
def test_os_walk_finds_every_file_of_a_large_data_folder(home, copy, folder, count):
    project = write_files(home / "project", {"setup.py": f"os.walk('{folder}')"})
    (project / folder / "images").mkdir(parents=True)
    for number in range(count):
        os.mknod(f"{project}/{folder}/images/{number}.png")

    def walked(top):
        return sorted(name for _, _, names in os.walk(top / folder) for name in names)

    assert walked(copy(project)) == walked(project)


def test_the_digest_of_a_copy_covers_what_a_build_may_use(home, copy):
    project = write_files(home / "project", {"a.cpp": "1", "env/pyvenv.cfg": "", "../shared/a.h": "1"})
    (project / "link.cpp").symlink_to(project / "a.cpp")
    (project / "shared").symlink_to("../shared")
    digests = [tree_digest(copy(project))]

    write_files(project, {"env/lib/new.py": "", "__pycache__/a.pyc": ""})
    assert tree_digest(copy(project)) == digests[0]
    for name in ("a.cpp", "../shared/a.h", "build/libcore.a"):
        digests.append(tree_digest(copy(write_files(project, {name: "2"}))))
    assert len(set(digests)) == 4


@pytest.mark.parametrize(
    ("form", "edited"),
    [
        *((form, None) for form in ("checkout", "worktree", "submodule", "worktree in a bare repository")),
        *(("checkout", edited) for edited in ("ops/setup.py", "large/5.h", "large/new.h")),
    ],
)
def test_git_answers_as_in_the_users_folder(home, copy, form, edited):
    files = {"ops/setup.py": "", "ops/build/temp.linux-x86_64-3.8/a.o": "", ".gitignore": "env/\n"}
    checkout = write_files(home / "main", files | {f"large/{number}.h": "" for number in range(1001)})
    (checkout / "link").symlink_to(checkout / "ops")
    commit_all(checkout)
    git(checkout, "tag", "2.5.0")
    if form == "submodule":
        commit_all(write_files(home / "outer", {"a": ""}))
        git(home / "outer", "submodule", "add", "--quiet", checkout, "inner")
        checkout = home / "outer/inner"
    elif form == "worktree":
        git(checkout, "worktree", "add", "--quiet", checkout := home / "trees/side")
    elif form != "checkout":
        git(home, "clone", "--quiet", "--bare", checkout, "bare.git")
        git(home / "bare.git", "worktree", "add", "--quiet", checkout := home / "bare.git/side")
    git(checkout, "config", "user.motto", "kept")
    write_files(checkout, {"ops/env/pyvenv.cfg": ""} | ({edited: "edited"} if edited else {}))
    git(checkout, "status")
    expected, before = shell(QUESTIONS, checkout / "ops"), everything_in(home)

    project = copy(checkout / "ops")
    answers = shell(QUESTIONS, project)
    git(project, "tag", "by-the-build")
    git(project, "rm", "--quiet", "--force", "setup.py")

    assert ("2.5.0-dirty" in expected) == (edited in ("ops/setup.py", "large/5.h"))
    if edited and edited.startswith("large"):  # which is only linked to, so git lists it in another way
        assert answers.splitlines()[:2] == expected.splitlines()[:2] and " large" in answers
    else:
        assert answers == expected
    assert everything_in(home) == before


def test_a_lock_made_before_builds_saw_earlier_builds_still_matches(home, copy):
    names = ["setup.py", "src/a.cpp", "build/helper.sh", "data/a.jpg"]
    project = write_files(home / "project", {name: name for name in names})
    generated = [
        "out/CMakeCache.txt",
        "out/a.h",
        "node_modules/a.js",
        "env/pyvenv.cfg",
        "src/build/lib.a-b/a.py",
    ]
    write_files(project, dict.fromkeys(generated, ""))

    digest = Pristine(copy(project), None, project).digest(is_working_folder=True, lock=None)

    assert digest == "ab36cf72b993dfa18688c41fbc117d0dbc60b790396f4dfce99e27b3dc1125fc"


def test_only_a_project_that_reaches_upward_is_read_with_its_repository(tmp_path):
    write_files(tmp_path, {"bindings/torch/setup.py": "SOURCES = '../../src'", "tools/alone/setup.py": ""})
    commit_all(tmp_path)
    assert top_of(tmp_path / "bindings/torch") == tmp_path
    assert top_of(tmp_path / "tools/alone") == tmp_path / "tools/alone"


@pytest.mark.parametrize(("revision", "head"), [(None, "trunk"), ("side", "side"), ("v1", "HEAD")])
def test_a_clone_is_on_the_branch_that_pips_is(tmp_path, revision, head):
    commit_all(write_files(tmp_path / "upstream", {"setup.py": ""}))
    for command in (("branch", "--move", "trunk"), ("branch", "side"), ("tag", "v1")):
        git(tmp_path / "upstream", *command)

    clone(str(tmp_path / "upstream"), revision, tmp_path / "clone", offline=True)

    assert git(tmp_path / "clone", "rev-parse", "--abbrev-ref", "HEAD") == head
    assert git(tmp_path / "clone", "status", "--porcelain") == ""


def test_files_that_may_be_packaged_are_copied_after_a_large_data_set(home, copy):
    project = write_files(home / "project", {"pkg/__init__.py": "", "tables/tracked.csv": "1"})
    commit_all(project)
    write_files(project, {"pkg/untracked.csv": "1"} | {f"data/{number}.jpg": "" for number in range(5001)})

    copied = copy(project)

    assert [path.parent.name for path in copied.glob("[dpt]*/*") if path.is_symlink()] == ["data"]


@pytest.mark.parametrize(
    ("script", "text"),
    [("setup.py", "open('native/out/table.bin', 'w')"), ("native/Makefile", "out/table.bin: a")],
)
def test_a_large_file_that_a_build_script_names_is_copied(home, copy, script, text):
    project = write_files(home / "project", {script: text, "train.py": "'weights.bin'", "native/out/a": ""})
    sparse(project / "weights.bin", 50 << 30)
    sparse(project / "native/out/table.bin", 257 << 20)

    copied = copy(project)
    (copied / "native/out/table.bin").write_text("new")

    assert (project / "native/out/table.bin").stat().st_size == 257 << 20
    assert (copied / "weights.bin").is_symlink()

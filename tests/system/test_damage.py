"""Entries of every kind are spoilt in every way. The next run must make them again, and use none as it is."""

import os
from contextlib import closing
from dataclasses import replace

import pytest
from support import commit_all, git, write_files
from system.scene import PLAIN_SETUP

from extsmith.fetch.mirrors import Mirrors
from extsmith.pipeline.wheelhouse.environments import Environments
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.settings import load_settings


def overwrite(file, change):
    """In place, as a disk would, so that its hard links are spoilt too."""
    data, mode = file.read_bytes(), file.stat().st_mode
    file.chmod(0o600)
    file.write_bytes(change(data))
    file.chmod(mode)


def scrambled(data):
    third = len(data) // 3
    return data[:third] + bytes(byte ^ 0x55 for byte in data[third:])


HARMS = {
    "scrambled": lambda file: overwrite(file, scrambled),
    "cut short": lambda file: overwrite(file, lambda data: data[: len(data) // 2]),
    "deleted": lambda file: file.unlink(),
}
harms = pytest.mark.parametrize("harm", HARMS)


def spoil(folder, harm, *, records=False):
    """The records that describe an entry, or else all the files that they describe."""
    files = [file for file in folder.rglob("*") if file.is_file() and not file.is_symlink()]
    chosen = [
        file for file in files if (file.suffix == ".json" or file.name.startswith("choice-")) == records
    ]
    assert chosen
    for file in {file.stat().st_ino: file for file in chosen}.values() if harm != "deleted" else chosen:
        HARMS[harm](file)


def filled(scene):
    return {entry.parent.name for entry in scene.cache.glob("v1/*/*")} - {"locks"}


@harms
def test_all_that_an_install_stores(scene, server, harm):
    (scene.source / "setup.py").write_text(PLAIN_SETUP)
    scene.remember()
    server.add_source(scene.source, "sample", "2.0")
    scene.variables["EXTSMITH_MANAGED_TOOLS"] = 1
    scene.installs("sample")
    assert filled(scene) >= {"tools", "packages", "kits", "downloads", "wheels"}

    for records in (False, True):
        spoil(scene.cache, harm, records=records)
        assert "built earlier" not in scene.installs("sample").stderr
    assert scene.extsmith("cache", "clear").end().status == 0 and not filled(scene)


@harms
def test_all_that_a_load_stores(scene, harm):
    scene.variables["EXTSMITH_MANAGED_TOOLS"] = 1
    scene.loads()
    assert filled(scene) >= {"tools", "kits", "jit"}

    for records in (False, True):
        spoil(scene.cache, harm, records=records)
        scene.loads()
    assert scene.extsmith("cache", "clear").end().status == 0 and not filled(scene)


def test_a_tool_that_lacks_a_file_but_still_answers(scene, server):
    scene.succeed(scene.extsmith("env", "--managed-tools"))
    (header,) = scene.cache.glob("v1/tools/gcc-*/include/7.h")
    header.unlink()
    assert (
        "offline"
        in scene.fail(scene.extsmith("env", "--managed-tools", "--offline"), "compiler-missing").stderr
    )

    server.requests.clear()
    assert "damaged" in scene.succeed(scene.extsmith("env", "--managed-tools")).stderr
    assert header.exists() and not [path for path in server.requests if ".tar" in path]


def test_a_library_with_one_wrong_byte_and_its_old_time(scene):
    scene.loads()
    (library,) = scene.cache.glob("v1/jit/loaded-*/*/loaded.so")
    status, good = library.stat(), library.read_bytes()
    overwrite(library, lambda data: data.replace(b"answer", b"Answer"))
    os.utime(library, ns=(status.st_atime_ns, status.st_mtime_ns))
    scene.loads()
    assert library.read_bytes().count(b"answer") == good.count(b"answer")


def test_offline_a_damaged_download_is_not_built(scene, server):
    server.add_source(scene.source, "sample", "2.0")
    scene.succeed(scene.install("sample", "--dry-run"))
    scene.succeed(scene.install("sample", "--dry-run", "--offline"))
    spoil(scene.cache / "v1/downloads", "cut short")
    scene.fail(scene.install("sample", "--dry-run", "--offline"), "network-failure")


def test_objects_and_what_the_fast_compile_keeps(scene):
    source = "#include <c10/util/Metaprogramming.h>\nint main() { return 42; }"
    write_files(scene.folder, {"a.cpp": source})
    compile_ = f"g++ -std=c++20 -I{scene.target.site}/torch/include -DTORCH_EXTENSION_NAME=a -c a.cpp -o a.o"
    script = f"cd {scene.folder} && {compile_} && g++ a.o -o a && ./a; echo $?"

    def answer():
        run = scene.extsmith("run", "--", "sh", "-c", script, EXTSMITH_NO_OBJECT_CACHE=0)
        return scene.succeed(run).stdout

    assert answer() == "42\n"
    for area in ("objects", "fast"):
        spoil(scene.cache / "v1" / area, "scrambled")
    assert answer() == "42\n"
    assert scene.extsmith("cache", "clear").end().status == 0 and not filled(scene)


@harms
def test_git_repositories(tmp_path, harm):
    commit = commit_all(write_files(tmp_path / "library", {"value.h": "7"}))
    around = commit_all(
        write_files(tmp_path / "home", {"notes": ""})
    )  # where git looks if ours is no repository
    mirrors, url = Mirrors(Cache(tmp_path / "home/cache"), offline=False), (tmp_path / "library").as_uri()
    mirrors.pinned(url, commit)
    spoil(tmp_path / "home/cache/v1/downloads", harm)

    mirrors.pinned(url, commit).write_to(tmp_path / "copy", url)

    assert (tmp_path / "copy/value.h").read_text() == "7"
    assert git(tmp_path / "home", "for-each-ref", "--format=%(objectname)") == around


def test_an_environment_of_a_matrix(scene, server, monkeypatch):
    for name in ("torch", "setuptools"):
        server.add_pure_wheel(name, "1.9.0", code="WHOLE = True")
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)
    settings = replace(load_settings({"yes": True}), cache_dir=scene.cache)

    for _ in range(2):
        with closing(Cache(scene.cache)) as cache:
            environments = Environments(settings, cache, Progress(quiet=True), ())
            python = environments.with_torch(environments.base(str(scene.target.python)), "1.9.0")
        (torch,) = python.parents[1].glob("lib/*/site-packages/torch.py")
        torch.unlink()

"""Pruning, the size limit, the format's version, and whom the cache trusts."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
from support import extsmith, snapshot, write_files

from extsmith.guest import cache_layout, manifest
from extsmith.system.cache import AREAS, Cache
from extsmith.system.files import partial_prefix
from extsmith.system.settings import cache_dir

KEY = "0123456789abcdef01234567"
# One file of each kind of entry, as the first release wrote them.
OF_THE_FIRST_RELEASE = (
    "tools/gcc-12-0a1b2c3d/extsmith-tool.json",
    "tools/no-ccache",
    "packages/conda-forge/extsmith.lock",
    *(f"kits/{name}" for name in (f"{KEY}/kit.json", f"proof-{KEY}", f"team-{KEY}/client")),
    *(f"downloads/{name}" for name in (f"{KEY}/extsmith-seal.json", f"git-{KEY}/HEAD", f"clone-{KEY}/HEAD")),
    "objects/ccache/a/3/stats",
    "objects/workers-0/lock",
    f"fast/{KEY}/core-1.json",
    f"wheels/{KEY}/checksum.json",
    *(
        f"jit/{name}"
        for name in (f"choice-{KEY}", f"my_op-{KEY}/{KEY}/record.json", f"object-{KEY}/main.cpp")
    ),
    "jit/stubs-x86_64/extsmith-seal.json",
    f"editable/{KEY}/extsmith-seal.json",
    f"editable/{KEY}-before/log-1",
    "environments/python3.11-torch2.4.1-0a1b2c3d/pyvenv.cfg",
    "work/7/staging/pyvenv.cfg",
    *(
        f"logs/{name}"
        for name in ("pip-20250101-120000-41.log", f"mends-{KEY}.json", f"mends-{KEY[:12]}.patch")
    ),
)
FOREIGN = (
    *(f"{area}/{name}" for area in (*AREAS, "locks") for name in ("train.csv", "run/result", ".partial-1-a")),
    "logs/train-20250101-120000-41.log",
    "tools/llvm-20250101/bin/clang",
    "packages/conda-forge/channeldata.json",
    "objects/ccache/notes",
    f"objects/{'ab' * 32}",
    f"downloads/{KEY}/photo.jpg",
    "work/0/result",
    "locks/jit-server.use",
    "measured",
)


def stored(cache, area, name, text):
    """An entry that extsmith has written."""
    entry = cache.root / area / name
    with cache.writing(entry):
        write_files(entry, {"file": text})
    return entry


def test_cache_prunes_what_is_old_and_spares_what_is_in_use(tmp_path):
    cache = Cache(tmp_path)
    for name in ("old", "new", "busy"):
        stored(cache, "wheels", name, "12345")
    cache.use("wheels", "busy")
    for name in ("old", "busy"):
        os.utime(cache.root / "wheels" / name, (0, 0))

    def left_after(*arguments):
        extsmith("cache", *arguments, EXTSMITH_CACHE_DIR=tmp_path)
        return [entry.name for entry in cache.entries("wheels")]

    assert extsmith("cache", "--json", EXTSMITH_CACHE_DIR=tmp_path).json["areas"]["wheels"] == {
        "entries": 3,
        "size": 15,
    }
    assert left_after("clear", "--dry-run") == ["busy", "new", "old"]
    assert left_after("prune") == ["busy", "new"]
    assert left_after("clear") == ["busy"]
    cache.close()
    assert left_after("clear") == []


def test_all_that_the_first_release_wrote_is_removed(tmp_path):
    root = write_files(tmp_path / "v1", dict.fromkeys(OF_THE_FIRST_RELEASE, "x"))
    (root / "work/7").chmod(0o700)
    next(root.glob("logs/*.log")).chmod(0o600)
    extsmith("cache", "clear", EXTSMITH_CACHE_DIR=tmp_path)
    assert not list(root.glob("*/*"))


def test_other_files_in_the_cache_folder_are_neither_counted_nor_removed(tmp_path, monkeypatch):
    root = write_files(tmp_path / "v1", dict.fromkeys(FOREIGN, "x" * 1000))
    next(root.glob("logs/*.log")).chmod(0o644)
    for entry in root.glob("*/*"):
        os.utime(entry, (0, 0))
    before = snapshot(root)
    own = stored(Cache(tmp_path), "wheels", "own", "x" * 500)

    used_under("1K", tmp_path, monkeypatch)
    assert own.exists()
    with Cache(tmp_path).work_folder() as work:
        assert not list(work.iterdir())
    assert extsmith("cache", "--json", EXTSMITH_CACHE_DIR=tmp_path).json["size"] == 500
    for action in ("prune", "clear"):
        extsmith("cache", action, EXTSMITH_CACHE_DIR=tmp_path)

    assert before.items() <= snapshot(root).items() and not own.exists()


def test_a_file_in_the_place_of_an_area_stays(tmp_path):
    write_files(tmp_path, {"v1/logs": "results"})
    with pytest.raises(FileExistsError, match="v1/logs"):
        Cache(tmp_path).use("logs", "a.log")
    assert (tmp_path / "v1/logs").read_text() == "results"


def test_pruning_removes_idle_locks_and_they_still_exclude(tmp_path):
    held, inside, overlaps = Cache(tmp_path), [], []
    held.use("wheels", "held")

    def write():
        for _ in range(150):
            with Cache(tmp_path).writing(held.root / "jit" / "entry"):
                inside.append(1)
                time.sleep(0.0002)
                overlaps.append(len(inside))
                inside.pop()

    writers = [threading.Thread(target=write) for _ in range(3)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        Cache(tmp_path).prune([], 0)
    Cache(tmp_path).prune([], 0)
    assert overlaps == [1] * 450
    assert [file.name for file in held.entries("locks")] == ["wheels-held.use"]
    held.close()


def used_under(limit, folder, monkeypatch, written=None):
    monkeypatch.setenv("EXTSMITH_CACHE_LIMIT", limit)
    with closing(Cache(folder)) as cache:
        cache.use("wheels", "held")
        if written:
            with cache.writing(entry := cache.use("jit", written)):
                entry.write_text("x" * 1000)


def test_the_size_limit_takes_first_what_is_old_and_can_be_rebuilt(tmp_path, monkeypatch):
    in_order = {"wheels/older": 5, "jit/old": 3, "tools/old": 90, "jit/new": 0, "tools/new": 9}
    ages = in_order | {"kits/old": 90, "wheels/held": 9}
    root = tmp_path / "v1"
    for name, days in ages.items():
        os.utime(stored(Cache(tmp_path), *name.split("/"), "x" * 1000), (time.time() - days * 86400,) * 2)

    for limit, taken in (
        ("none", 0),
        ("8K", 0),
        ("6.5k", 1),
        ("5.5k", 2),
        ("4.5k", 3),
        ("3.5k", 4),
        ("1KB", 5),
    ):
        used_under(limit, tmp_path, monkeypatch)
        assert [name for name in ages if not (root / name).exists()] == list(in_order)[:taken]
    assert "not a size" in extsmith("cache", status=2, EXTSMITH_CACHE_LIMIT="lots").stderr


def test_the_size_limit_reaches_every_area_but_those_that_are_named_outside(tmp_path, monkeypatch):
    for area in AREAS:
        stored(Cache(tmp_path), area, "entry", "x" * 1000)
    used_under("1K", tmp_path, monkeypatch)
    assert sorted(file.parts[-3] for file in tmp_path.glob("v1/*/entry/file")) == ["editable", "kits"]


@pytest.mark.parametrize("measured", [None, "5000", "5000 nonsense", "\0", "folder"])
def test_the_size_limit_holds_within_one_day(tmp_path, monkeypatch, measured):
    if measured:
        write_files(tmp_path / "v1", {"extsmith-size" + "/file" * (measured == "folder"): measured})
    for number in range(12):
        used_under("5K", tmp_path, monkeypatch, written=f"entry-{number}")
    assert [entry.name for entry in Cache(tmp_path).entries("jit")].count("entry-11") == 1
    assert 4 <= len(Cache(tmp_path).entries("jit")) <= 5


def test_what_a_dead_process_was_writing_goes_and_what_another_node_is_stays(tmp_path, monkeypatch):
    code = "from extsmith.system.files import partial_prefix; print(partial_prefix())"
    dead = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    elsewhere = f"{dead.partition('-on')[0]}-on12345678-"
    write_files(tmp_path / "v1/tools", dict.fromkeys((dead, elsewhere, partial_prefix()), ""))
    used_under("30G", tmp_path, monkeypatch)
    assert {entry.name for entry in Cache(tmp_path).entries("tools")} == {elsewhere, partial_prefix()}


def test_another_formats_files_are_neither_used_nor_removed(tmp_path, monkeypatch):
    write_files(tmp_path, {"v2/wheels/entry": "x" * 5000, "v1/tools/a/mark": json.dumps({"format": 1})})
    assert manifest.is_whole(tmp_path / "v1/tools/a", "mark")  # from before there were checksums
    write_files(tmp_path, {"v1/tools/a/mark": json.dumps({"format": 2})})
    assert not manifest.is_whole(tmp_path / "v1/tools/a", "mark")
    used_under("1K", tmp_path, monkeypatch)
    extsmith("cache", "clear", EXTSMITH_CACHE_DIR=tmp_path)
    assert (tmp_path / "v2/wheels/entry").exists()


def test_a_large_entry_that_was_copied_is_read_once_and_kept(tmp_path):
    file = write_files(tmp_path, {"large": "x" * (3 << 20)}) / "large"
    manifest.write_manifest(tmp_path)
    os.utime(file, (1, 1))
    assert manifest.is_whole(tmp_path)
    assert json.loads((tmp_path / manifest.MANIFEST).read_text())["contents"]["large"][2] == 10**9
    file.write_text("y" * (3 << 20))
    assert not manifest.is_whole(tmp_path)


@pytest.fixture
def named(tmp_path, monkeypatch):
    monkeypatch.setenv("EXTSMITH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path / "cache"


@pytest.mark.parametrize("masks", [(0,), (0o022, 0)])
def test_an_open_umask_lets_nobody_in(named, masks):
    for mask in masks:
        before = os.umask(mask)
        try:
            with closing(Cache(named)) as cache:
                cache.use("jit", "entry")
        finally:
            os.umask(before)
    assert cache.root.stat().st_mode & 0o777 == 0o700 and cache_dir() == named


@pytest.mark.parametrize(
    ("modes", "instead"),
    [
        ({"v1": 0o777}, "cache/user-{}"),
        ({"v1": 0o755, "v1/jit": 0o1777}, "cache/user-{}"),
        ({".": 0o1777, "v1": 0o1777}, "cache/user-{}"),
        ({".": 0o777}, "extsmith-cache-{}"),
        ({"v1": 0o777, "user-{}": 0o777}, "extsmith-cache-{}"),
        ({".": 0o1777}, "cache"),
        ({"v1": 0o700, "v1/jit": 0o777}, "cache"),
    ],
)
def test_a_cache_that_others_can_write_to_is_used_only_on_request(named, monkeypatch, modes, instead):
    cache_layout.make_area(str(named), "jit")
    for name, mode in modes.items():
        (folder := named / name.format(os.geteuid())).mkdir(exist_ok=True)
        folder.chmod(mode)
    assert cache_dir() == named.parent / instead.format(os.geteuid())
    monkeypatch.setenv(cache_layout.TRUST_VARIABLE, "1")
    assert cache_dir() == named


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
@pytest.mark.parametrize("name", [".", "v1", "v1/kits"])
def test_a_cache_that_another_user_owns_is_not_used(named, name):
    Path(cache_layout.make_area(str(named), "kits")).parent.chmod(0o755)
    os.chown(named / name, 12345, 12345)
    assert cache_dir() != named


def test_nothing_is_run_or_loaded_from_a_cache_that_is_open(scene):
    scene.loads()
    (kits,) = {folder.parents[1] for folder in scene.cache.glob("v1/kits/*/bin")}
    (library,) = scene.cache.glob("v1/jit/loaded-*/*/loaded.so")
    (scene.cache / "v1").chmod(0o777)
    scene.variables["XDG_CACHE_HOME"] = os.devnull  # so that the library is opened where it is stored
    shown = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": scene.folder / "loaded"}

    def was_loaded():
        logs = list(scene.folder.glob("loaded.*"))
        found = any(f"file={library} " in log.read_text() for log in logs)
        for log in logs:
            log.unlink()
        return found

    assert "EXTSMITH_TRUST_CACHE=1" in scene.loads(**shown).stderr and not was_loaded()
    assert str(kits) not in scene.succeed(scene.extsmith("env")).stdout
    assert not scene.loads(EXTSMITH_TRUST_CACHE=1, **shown).stderr and was_loaded()

"""Each run is stopped one stage later than the last, among whatever the earlier ones have left."""

import os
import sys

import psutil
import pytest
from system.scene import BLOWS

BUILDING = ("probing", "proving", "configuring", "compiling", "linking", "verifying", "replacing")
AT_EVERY_STAGE = ("ctrl-c", "kill", "kill-group")
EDITABLE_OUTPUT = (".so", ".egg-info")


def strike(scene, run, is_there, blow, **expected):
    deal, status = BLOWS[blow]
    run.reach(is_there)
    deal(run.process.pid)
    assert run.end().status == status, run.said
    scene.check(**expected)
    scene.open_gates()


def strike_at(scene, gate, start, blow, **expected):
    is_there = scene.shut(gate)
    strike(scene, start(), is_there, blow, **expected)


@pytest.mark.parametrize("blow", AT_EVERY_STAGE)
def test_an_install(scene, server, blow):
    server.add_source(scene.source, "sample", "2.0")
    server.spoil(".tar.gz", "stalled")
    strike(scene, scene.install("sample"), server.stalled.is_set, blow)
    server.mend()
    for gate in BUILDING:
        strike_at(scene, gate, lambda: scene.install("sample"), blow)
    scene.installs("sample")


def test_an_install_whose_children_or_watchdogs_die_with_it(scene):
    strike_at(scene, "compiling", scene.install, "term")
    strike_at(scene, "replacing", scene.install, "kill-tree", tidy=False)
    scene.empty_tmp()

    is_there, run = scene.shut("replacing"), scene.install()
    run.reach(is_there)
    next(each for each in psutil.Process(run.process.pid).children() if "install" in each.cmdline()).kill()
    assert run.end().status == 1
    scene.check()
    scene.open_gates()

    is_there, run = scene.shut("replacing"), scene.install()
    run.reach(is_there)
    scene.cut_the_power()
    run.end()
    scene.open_gates()
    assert not (scene.target.site / "sample/dropped.py").exists()
    assert "rolled back" in scene.fail(scene.install("unknown"), "bad-input").stderr
    scene.installs()


def test_what_the_user_installed_after_a_power_cut_is_not_rolled_back(scene, server):
    is_there, run = scene.shut("replacing"), scene.install()
    run.reach(is_there)
    scene.cut_the_power()
    run.end()
    wheel = server.add_pure_wheel("sample", "3.0")
    by_hand = ("--python", scene.target.python, "install", "--ignore-installed", wheel)
    assert scene.start(sys.executable, "-m", "pip", *by_hand).end().status == 0

    server.add_pure_wheel("other")
    assert scene.install("other").end().status == 0
    assert {"sample-3.0.dist-info", "other.py"} <= set(scene.target.contents)
    assert not [name for name in scene.target.contents if name.startswith((".", "sample-1"))]


def test_an_editable_install_gets_its_earlier_library_back(scene):
    def start():
        return scene.install("-e", scene.source)

    scene.succeed(start(), installed=True, added_to_source=EDITABLE_OUTPUT)
    (scene.source / "part.cpp").write_text('extern "C" int part() { return 7; }')
    scene.remember()
    for gate, blow in (("verifying", "kill"), ("linking", "ctrl-c")):
        strike_at(scene, gate, start, blow, added_to_source=[".egg-info"])
    assert scene.answer() == "42"
    assert start().end().status == 0 and scene.answer() == "7"


@pytest.mark.parametrize("blow", AT_EVERY_STAGE)
def test_provisioning(scene, server, blow):
    def start():
        return scene.extsmith("env", "--managed-tools")

    for part in ("repodata.json", "gxx_impl"):
        server.spoil(part, "stalled")
        strike(scene, start(), server.stalled.is_set, blow)
    server.mend()
    strike_at(scene, "proving", start, blow)
    assert "using gcc" in scene.succeed(start()).stderr
    assert not [path for path in scene.cache.glob("v1/packages/*/.*") if path.is_dir()]


@pytest.mark.parametrize("blow", AT_EVERY_STAGE)
def test_a_load(scene, server, blow):
    server.spoil("gxx_impl", "stalled")
    strike(scene, scene.load(EXTSMITH_MANAGED_TOOLS=1), server.stalled.is_set, blow)
    for gate in ("probing", "proving", "compiling", "linking"):
        strike_at(scene, gate, scene.load, blow)
    scene.loads()


@pytest.mark.parametrize("blow", ["kill", "kill-group"])
def test_run_takes_its_compilers_along_and_spares_a_daemon(scene, blow):
    ninja = scene.folder / "build.ninja"
    ninja.write_text(f"rule cxx\n  command = g++ -c $in -o $out\nbuild part.o: cxx {scene.source}/part.cpp\n")
    told = scene.folder / "daemon"
    daemon = (
        f"import os, time; os.setsid(); print(os.getpid(), file=open({str(told)!r}, 'w')); time.sleep(900)"
    )
    script = f'(env -u GATES "$0" -c "$1" &); exec ninja -C {scene.folder}'
    is_there = scene.shut("compiling")
    run = scene.extsmith("run", "--", "sh", "-c", script, sys.executable, daemon)
    run.reach(lambda: told.exists() and told.read_text())
    pid = int(told.read_text())
    try:
        strike(scene, run, is_there, blow, tidy=False)
        assert psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    finally:
        os.killpg(pid, 9)

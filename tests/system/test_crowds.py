"""Commands that run side by side. tests/jit has sixteen loads at once."""

from system.scene import PLAIN_SETUP, until


def test_eight_installs_into_one_environment_provision_and_compile_once(scene, server):
    (scene.source / "setup.py").write_text(PLAIN_SETUP)
    scene.remember()
    server.add_source(scene.source, "sample", "2.0")
    runs = [scene.install("sample", "--managed-tools", "--json") for _ in range(8)]

    results = [run.end() for run in runs]

    assert [result.status for result in results] == [0] * 8, [result.stdout for result in results]
    scene.check(installed=True)
    assert sum(result.package["files_compiled"] is not None for result in results) == 1
    archives = [path for path in server.requests if ".tar." in path]
    assert len(archives) == len(set(archives))


def test_an_install_waits_for_one_that_is_writing_and_outlives_its_death(scene, server):
    server.add_pure_wheel("other")
    is_there, first = scene.shut("replacing"), scene.install()
    first.reach(is_there)
    second = scene.install("other", EXTSMITH_CACHE_DIR=scene.folder / "another cache")
    second.reach(lambda: "waiting for another install" in second.said)

    first.process.kill()

    assert second.end().status == 0
    until(lambda: not scene.processes())
    assert scene.answer() == "1" and "other.py" in scene.target.contents


def clearing_at_each(gates, scene, start):
    reached = [scene.shut(gate) for gate in gates]
    run = start()
    for gate, is_there in zip(gates, reached, strict=True):
        run.reach(is_there)
        assert scene.extsmith("cache", "clear").end().status == 0
        (scene.gates / gate).unlink()
    return run


def test_the_cache_is_cleared_at_every_stage_of_an_install(scene, server):
    server.add_source(scene.source, "sample", "2.0")
    gates = ("probing", "proving", "configuring", "verifying", "replacing")
    # The tools are found in the cache, and are gone by the time that they are chosen.
    scene.succeed(scene.extsmith("env", "--managed-tools"))
    run = clearing_at_each(gates, scene, lambda: scene.install("sample", "--managed-tools"))
    scene.succeed(run, installed=True)


def test_the_cache_is_cleared_at_every_stage_of_a_load(scene):
    run = clearing_at_each(("probing", "proving", "compiling", "linking"), scene, scene.load)
    assert scene.succeed(run).stdout == "42\n"


def test_a_library_that_is_cleared_just_before_it_is_opened_is_built_again(scene):
    hook = """
import importlib.util, os, sys
find = importlib.util.spec_from_file_location
def after_clearing(*given):
    importlib.util.spec_from_file_location = find
    os.system(f"{sys.executable} -I -m extsmith cache clear >&2")
    return find(*given)
importlib.util.spec_from_file_location = after_clearing
"""
    assert "emoved" in scene.loads(before=hook).stderr

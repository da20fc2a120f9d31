"""When a change is taken back, what others have written meanwhile stays."""

import json
import os
import shutil
import subprocess
import time

import pytest
from support import snapshot, write_files
from system.scene import BLOWS

from extsmith.guest.journal import Journal

# It links one library in place, and copies another there with a program that extsmith does not see.
MAKING_SETUP = """
import subprocess, tempfile
from setuptools import setup
from setuptools.command.build_py import build_py

class WithShell(build_py):
    def run(self):
        with tempfile.TemporaryDirectory() as folder:
            script = f'''
                g++ -fPIC -c part.cpp -o {folder}/part.o
                g++ -shared {folder}/part.o -o sample/linked.so
                g++ -shared {folder}/part.o -o {folder}/copied.so
                strip {folder}/copied.so -o sample/copied.so
                gate made'''
            subprocess.run(["sh", "-ec", script], check=True)

setup(name="sample", version="2.0", packages=["sample"], cmdclass={"build_py": WithShell})
"""


@pytest.fixture
def export(tmp_path):
    """Writes a library as another program would, with a search path that relinking would change."""
    source, model = (
        write_files(tmp_path, {"model.c": "int f() { return 1; }"}) / "model.c",
        tmp_path / "model",
    )
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-Wl,-rpath,relative", "-o", model], check=True)

    def write(*paths):
        for path in paths:
            path.parent.mkdir(exist_ok=True)
            shutil.copyfile(model, path)
        return lambda: all(path.read_bytes() == model.read_bytes() for path in paths)

    return write


def stop_at(scene, gate, *words):
    is_there, run = scene.shut(gate), scene.install(*words)
    run.reach(is_there)
    return run


def test_an_editable_build_leaves_the_libraries_of_others_alone(scene, export):
    write_files(scene.source, {"runs/latest.so": "an earlier model"})
    run = stop_at(scene, "compiling", "-e", scene.source)
    are_intact = export(scene.source / "runs/latest.so", scene.source / "sample/first.so.1")
    scene.open_gates()
    assert run.end().status == 0 and are_intact() and scene.answer() == "42"

    (scene.source / "part.cpp").write_text('extern "C" int part() { return 7; }')
    for blow in ("ctrl-c", "kill"):
        write_files(scene.source, {"runs/latest.so": "an earlier model"})
        run = stop_at(scene, "verifying", "-e", scene.source)
        are_intact = export(scene.source / "runs/latest.so", scene.source / f"runs/{blow}.so")
        BLOWS[blow][0](run.process.pid)
        run.end()
        scene.wait_for_the_end()
        scene.open_gates()
        assert are_intact() and scene.answer() == "42"

    run = stop_at(scene, "verifying", "-e", scene.source)
    is_intact = export(*scene.source.glob("sample/_C*.so"))  # as if the user had built it by hand
    BLOWS["ctrl-c"][0](run.process.pid)
    run.end()
    assert is_intact()


def test_libraries_that_an_editable_build_links_or_copies_in_place_are_its_own(scene):
    write_files(scene.source, {"setup.py": MAKING_SETUP, "sample/__init__.py": ""})
    assert scene.install("-e", scene.source).end().status == 0
    (record,) = scene.target.site.glob("sample-2.0.dist-info/extsmith-install.json")
    assert sorted(json.loads(record.read_text())["libraries"]) == ["copied.so", "linked.so"]
    earlier = (scene.source / "sample/linked.so").read_bytes()

    (scene.source / "part.cpp").write_text('extern "C" int part() { return 7; }')
    run = stop_at(scene, "made", "-e", scene.source)
    assert (scene.source / "sample/linked.so").read_bytes() != earlier
    BLOWS["ctrl-c"][0](run.process.pid)
    run.end()
    assert (scene.source / "sample/linked.so").read_bytes() == earlier


def test_files_that_the_user_wrote_after_a_power_cut_are_not_rolled_back(scene):
    run = stop_at(scene, "replacing")
    scene.cut_the_power()
    run.end()
    scene.open_gates()
    theirs = dict.fromkeys(
        ("sample/__init__.py", "sample/first.py", "sample/notes.txt", "sample_alone.py"), "#"
    )
    write_files(scene.target.site, theirs)

    assert "rolled back" in scene.install("unknown").end().stderr

    assert all((scene.target.site / name).read_text() == "#" for name in theirs)
    assert (scene.target.site / "sample/dropped.py").exists()
    assert [name for name in scene.target.contents if "sample-" in name] == ["sample-1.0.dist-info"]


def test_a_file_that_another_program_puts_in_a_new_folder_stays(tmp_path):
    journal, new = Journal(str(tmp_path / "journal")), tmp_path / "new"
    journal.note(str(new), str(new / "ours"))
    write_files(new, {"ours": "", "theirs": ""})
    journal.note()

    Journal(journal.folder).take_back()

    assert os.listdir(new) == ["theirs"]


def test_a_journal_of_the_first_release_is_rolled_back(tmp_path):
    site = write_files(tmp_path / "site", {"new/inner/a.py": "2", "old.py": "2", "last.py": "2"})
    states = {"new": "absent", "old.py": "0a", "gone": "folder", "gone/b.py": "0b", "last.py": "absent"}
    log = "".join("\n" + json.dumps([str(site / name), state]) for name, state in states.items())
    folder = write_files(tmp_path / "journal", {"0a": "1", "0b": "1", "log-1": log})
    theirs = site / "new/theirs"
    while not theirs.exists() or theirs.stat().st_ctime <= (folder / "log-1").stat().st_mtime:
        time.sleep(0.01)  # file times advance in steps
        theirs.write_text("3")

    Journal(str(folder)).take_back()

    assert snapshot(site) == {"old.py": b"1", "gone/b.py": b"1", "new/theirs": b"3"} and not folder.exists()

"""A failed editable build takes back the libraries that a program such as `cmake --install` has copied."""

import time
from contextlib import suppress

import pytest
from c_projects import project_of
from support import write_files

CMAKE = """
cmake_minimum_required(VERSION 3.15)
project(core C)
add_library(core SHARED core.c)
set_target_properties(core PROPERTIES SOVERSION 2)
install(TARGETS core DESTINATION lib)
"""
SCRIPT = """
value = 1
if "editable_wheel" in sys.argv or "develop" in sys.argv:
    subprocess.run('''cmake -B build && cmake --build build && cmake --install build --prefix . &&
        cp build/libcore.so renamed.so && cp /bin/true exported.so''', shell=True, check=True)
    raise SystemExit("it fails afterwards")
"""


def test_the_earlier_libraries_come_back(target, tmp_path):
    project = project_of(tmp_path / "p", SCRIPT)
    earlier = {"lib/libcore.so.1": "first", "renamed.so": "second"}
    write_files(project, {"CMakeLists.txt": CMAKE, "core.c": "int core(void) { return 2; }", **earlier})
    (project / "lib/libcore.so").symlink_to("libcore.so.1")

    for _ in range(2):  # the second time, make links nothing
        result = target.extsmith("install", "-v", "-e", project, "--plain", status=1)

        assert "it fails afterwards" in result.stderr
        assert {name: (project / name).read_text() for name in earlier} == earlier
        assert sorted(file.name for file in (project / "lib").iterdir()) == ["libcore.so", "libcore.so.1"]
        assert (project / "lib/libcore.so").readlink().name == "libcore.so.1"
        assert (project / "exported.so").exists()  # this build did not link it


# It kills extsmith, and if asked also the watchdogs of this build, as a power cut would.
KILLS = """
value = 1
if os.environ.get("KILLS") and ("editable_wheel" in sys.argv or "develop" in sys.argv):
    subprocess.run("cc -shared -fPIC core.c -o build/a.so; cp build/a.so old.so; cp build/a.so new.so", shell=True)
    own = os.environ["EXTSMITH_IN_PLACE_JOURNAL"].removesuffix("-before").encode()
    for pid in filter(str.isdigit, os.listdir("/proc")) if os.environ["KILLS"] == "watchdogs" else ():
        with __import__("contextlib").suppress(OSError):
            if own in open(f"/proc/{pid}/cmdline", "rb").read():
                os.kill(int(pid), 9)
    os.kill(os.getppid(), 9)
    sys.exit(1)
"""


@pytest.mark.parametrize("kills", ["extsmith", "watchdogs"])
def test_they_come_back_after_a_kill_too(target, tmp_path, kills):
    files = {"core.c": "int core(void) { return 2; }", "old.so": "earlier", "build/keep": ""}
    project = write_files(project_of(tmp_path / "p", KILLS), files)

    def libraries():
        return {file.name: file.read_bytes() for file in project.glob("???.so")}

    target.extsmith("install", "-e", project, "--plain", status=-9, KILLS=kills)
    if kills == "watchdogs":
        assert len(libraries()) == 2
        target.install("-e", project)
    for _ in range(300):
        with suppress(FileNotFoundError):  # the watchdog is replacing one
            if libraries() == {"old.so": b"earlier"}:
                break
        time.sleep(0.1)

    assert libraries() == {"old.so": b"earlier"}

"""One user's folders, commands that run among them, and the one checker of what must hold after any fault."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from support import Result, Target, folder_of_links, write_files, write_program

import extsmith

PATIENCE = 600  # seconds. Longer is a hang, however busy the machine
_CRASHES = ("Traceback (most recent", "panicked at", "Fatal Python error", "Exception ignored")

# `gate NAME` holds its caller for as long as the test keeps that gate shut.
_GATE = """
[ -e "$GATES/$1" ] || exit 0
touch "$GATES/$1.reached"
while [ -e "$GATES/$1" ]; do sleep 0.1; done
"""
_COMPILER = """
case "$*" in
  *-dM*) gate probing;; *host.cpp*) gate proving;;
  *-c*part.cpp*|*" -c "*loaded.*) touch "${TMPDIR:-/tmp}/half.s"; gate compiling; rm -f "${TMPDIR:-/tmp}/half.s";;
  *-shared*_C*|*-shared*loaded.so*) gate linking;;
esac
exec REAL "$@"
"""
# pip stops here when it has moved the earlier version away and written a part of the new one.
_PIP_GATE = """
import os, sys
def hook(event, arguments):
    if event == "open" and str(arguments[0]).endswith("site-packages/sample/second.py") and "w" in str(arguments[1]):
        os.system("gate replacing")
sys.addaudithook(hook)
"""
_MODULE = """
#include <Python.h>
extern "C" int part();
static PyObject* answer(PyObject*, PyObject*) { return PyLong_FromLong(part()); }
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "NAME", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_NAME() { return PyModule_Create(&definition); }
"""
_PART = 'extern "C" int part() { return 42; }\n'
# It starts ninja as torch's helpers do, since ninja puts each compiler in a process group of its own.
_SETUP = """
import os, subprocess, tempfile
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class WithNinja(build_ext):
    def run(self):
        os.makedirs(self.build_temp, exist_ok=True)
        rules = "rule cxx\\n  command = g++ -fPIC -c $in -o $out\\nbuild part.o: cxx %s\\n"
        with open(os.path.join(self.build_temp, "part.ninja"), "wb") as file:
            file.write(os.fsencode(rules % os.path.abspath("part.cpp").replace(" ", "$ ")))
        subprocess.run(["ninja", "-f", "part.ninja"], cwd=self.build_temp, check=True)
        self.extensions[0].extra_objects = [os.path.join(self.build_temp, "part.o")]
        super().run()

os.system("gate configuring")
setup(name="sample", version="2.0", packages=["sample"], cmdclass={"build_ext": WithNinja},
      ext_modules=[Extension("sample._C", ["module.cpp"], depends=["part.cpp"])])
"""
# Its wheel is kept, since it starts no program whose reading cannot be followed.
PLAIN_SETUP = """
from setuptools import Extension, setup
setup(name="sample", version="2.0", packages=["sample"],
      ext_modules=[Extension("sample._C", ["module.cpp", "part.cpp"])])
"""
_PROJECT = {
    "setup.py": _SETUP,
    "module.cpp": _MODULE.replace("NAME", "_C"),
    "part.cpp": _PART,
    "loaded.cpp": _MODULE.replace("NAME", "loaded") + _PART,
    "sample/__init__.py": 'import os\nos.system("gate verifying 2>/dev/null")\nfrom ._C import answer\n',
    "sample/first.py": "# " + "ballast " * 8000,
    "sample/second.py": "",
}
_EARLIER = {
    "sample/__init__.py": "def answer(): return 1",
    "sample/dropped.py": "",
    "sample_alone.py": "",
    "../../../bin/sample-tool": "",
    "sample-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n",
    "sample-1.0.dist-info/INSTALLER": "pip",
}
# In the place of two seconds of importing. The headers, libraries and version are the real torch's.
_QUICK_TORCH = """
from . import version
__version__ = version.__version__
class _C:
    _GLIBCXX_USE_CXX11_ABI = ABI
"""
_LOAD = """
import ctypes, os, sys, extsmith, torch
ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_python.so"), os.RTLD_LAZY)
try:
    print(extsmith.load("loaded", [sys.argv[1]], build_directory=os.environ.get("BUILD_IN")).answer())
except RuntimeError as error:
    sys.exit(str(error))
except KeyboardInterrupt:
    sys.exit(130)
"""


def until(condition, complaint="waited in vain"):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, complaint
        time.sleep(0.05)
    return result


def state_of(folder):
    """Every file, link and folder, without following links."""
    state = {}
    for parent, children, names in os.walk(folder):
        children[:] = [child for child in children if child != "__pycache__"]
        for path in (Path(parent, name) for name in children + names):
            content = os.readlink(path) if path.is_symlink() else None if path.is_dir() else path.read_bytes()
            state[str(path.relative_to(folder))] = content
    return state


def _changed(before, after):
    return sorted(name for name in before.keys() | after.keys() if before.get(name, 0) != after.get(name, 0))


class Run:
    """A command in a session of its own, as at a terminal."""

    def __init__(self, command, variables, output):
        self._output, self._errors = output.with_suffix(".out"), output.with_suffix(".err")
        with self._output.open("wb") as stdout, self._errors.open("wb") as stderr:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd="/",
                env={name: str(value) for name, value in variables.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    @property
    def said(self):
        return self._errors.read_text(errors="replace")

    def reach(self, condition):
        until(lambda: condition() or self.process.poll() is not None, "it hangs")
        assert condition(), f"it ended first:\n{self.said}"

    def end(self):
        until(lambda: self.process.poll() is not None, "it hangs")
        result = Result(self.process.returncode, self._output.read_text(errors="replace"), self.said)
        assert not any(sign in result.stdout + result.stderr for sign in _CRASHES), result.stderr
        return result


def _kill_tree(pid):
    top = psutil.Process(pid)
    top.suspend()
    _kill_at_once(lambda: [top, *top.children(recursive=True)])


def _kill_at_once(find):
    stopped = set()
    while new := set(find()) - stopped:
        stopped |= new
        for process in new:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
    for process in stopped:
        with suppress(psutil.NoSuchProcess):
            process.kill()


# How each is dealt, and the exit status that follows.
BLOWS = {
    "ctrl-c": (lambda pid: os.killpg(pid, signal.SIGINT), 128 + signal.SIGINT),
    "kill": (lambda pid: os.kill(pid, signal.SIGKILL), -signal.SIGKILL),
    "kill-group": (lambda pid: os.killpg(pid, signal.SIGKILL), -signal.SIGKILL),
    "kill-tree": (_kill_tree, -signal.SIGKILL),
    "term": (lambda pid: os.kill(pid, signal.SIGTERM), 128 + signal.SIGTERM),
}


class Scene:
    """Version 1.0 of `sample` is installed and answers 1. The source is 2.0, and answers 42."""

    def __init__(self, folder, name="{}", quick_torch=True):
        self.folder, self._runs = folder, 0
        self.home, self.tmp, self.cache, self.source, venv = (
            folder / name.format(each) for each in ("home", "tmp", "cache", "source", "venv")
        )
        self.gates, self.bin = folder / "gates", folder / "bin"
        for each in (self.home, self.tmp, self.cache, self.gates):
            each.mkdir(mode=0o700, parents=True)
        write_files(self.source, _PROJECT)
        write_program(self.bin / "gate", _GATE)
        for program in ("gcc", "g++"):
            write_program(self.bin / program, _COMPILER.replace("REAL", shutil.which(program)))
        self.target = _target(venv, quick_torch)
        self.variables = {
            **os.environ,
            "PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}",
            "CXX": self.bin / "g++",
            "GATES": self.gates,  # which also marks every process of this scene
            "HOME": self.home,
            "XDG_CACHE_HOME": None,
            "TMPDIR": self.tmp,
            "EXTSMITH_CACHE_DIR": self.cache,
            "EXTSMITH_PYTHON": venv,
            **dict.fromkeys(("EXTSMITH_CPU_ONLY", "EXTSMITH_NO_OBJECT_CACHE", "EXTSMITH_YES"), 1),
            "EXTSMITH_JOBS": 1,
        }
        self.launcher = []  # what enters a mount namespace
        self.seen = lambda path: path  # where a path of that namespace is for us
        self.remember()

    def remember(self):
        self._source, self._environment = state_of(self.source), state_of(self.seen(self.target.folder))

    def start(self, *command, **variables):
        self._runs += 1
        return Run([*self.launcher, *command], self.variables | variables, self.folder / f"run-{self._runs}")

    def extsmith(self, *words, **variables):
        return self.start(sys.executable, "-m", "extsmith", *words, **variables)

    def install(self, *words, **variables):
        # As with pip, a bare name would keep the installed 1.0.
        words = ["sample>1.0" if word == "sample" else word for word in words]
        return self.extsmith("install", *(words or [self.source]), **variables)

    def load(self, before="", **variables):
        """The target has no extsmith, so this Python runs, with the target's torch in front of its own."""
        front = self.folder / "front"
        if not front.exists():
            front.mkdir()
            (front / "torch").symlink_to(self.target.site / "torch")
        path = os.pathsep.join(map(str, (front, Path(extsmith.__file__).parents[1])))
        return self.start(
            sys.executable, "-c", before + _LOAD, self.source / "loaded.cpp", PYTHONPATH=path, **variables
        )

    def shut(self, gate):
        """Returns a function that says whether something is held there."""
        (self.gates / gate).touch()
        return (self.gates / f"{gate}.reached").exists

    def open_gates(self):
        for gate in self.gates.iterdir():
            gate.unlink()

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                found += [process] * (process.environ().get("GATES") == str(self.gates))
        return found

    def cut_the_power(self):
        """Every process at once, the watchdogs too. A machine that starts again has an empty temporary folder."""
        _kill_at_once(self.processes)
        until(lambda: not self.processes())
        self.empty_tmp()

    def empty_tmp(self):
        shutil.rmtree(self.tmp)
        self.tmp.mkdir()

    def wait_for_the_end(self):
        deadline = time.monotonic() + PATIENCE / 10
        while (left := self.processes()) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not left, f"left running: {[each.cmdline() for each in left]}"

    def check(self, *, installed=False, added_to_source=(), tidy=True):
        """No process is left, the source is as it was, and the environment is too or else has all of 2.0.

        Call it before opening the gates, at which an orphan would still be held.
        """
        self.wait_for_the_end()
        changed = _changed(self._source, state_of(self.source))
        assert not [name for name in changed if not any(part in name for part in added_to_source)], changed
        litter = [name for name in os.listdir(self.seen(self.tmp)) if not name.startswith("extsmith-cache-")]
        assert not (tidy and litter), litter
        now = state_of(self.seen(self.target.folder))
        if not installed:
            assert now == self._environment, _changed(self._environment, now)
            return
        kept = {name: content for name, content in self._environment.items() if "sample" not in name}
        assert {name: content for name, content in now.items() if "sample" not in name} == kept
        assert not [name for name in now if "dropped" in name or "-1.0" in name or "/." in name]
        assert any(name.endswith("sample-2.0.dist-info/extsmith-install.json") for name in now)
        assert self.answer() == "42"
        self._environment = now

    def answer(self):
        return (
            self.start(self.target.python, "-Bc", "import sample; print(sample.answer())")
            .end()
            .stdout.strip()
        )

    def succeed(self, run, **expected):
        result = run.end()
        assert result.status == 0, result.stderr + result.stdout
        self.check(**expected)
        return result

    def fail(self, run, code):
        result = run.end()
        assert result.status in (1, 2) and f"error[{code}]" in result.stderr, result.stderr
        self.check()
        return result

    def installs(self, *words, **variables):
        return self.succeed(self.install(*words, **variables), installed=True)

    def loads(self, **variables):
        result = self.succeed(self.load(**variables))
        assert result.stdout == "42\n"
        return result

    def close(self):
        _kill_at_once(self.processes)


def _target(folder, quick_torch):
    target = Target(folder)
    record = "".join(f"{name},,\n" for name in (*_EARLIER, "sample-1.0.dist-info/RECORD"))
    write_files(target.site, _EARLIER | {"sample-1.0.dist-info/RECORD": record})
    write_files(target.site, {"pip_gate.py": _PIP_GATE, "pip_gate.pth": "import pip_gate"})
    if quick_torch:
        torch = folder_of_links(target.site / "torch")
        has_new_abi = (
            b"_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx11" in (torch / "lib/libc10.so").read_bytes()
        )
        (torch / "__init__.py").unlink()
        (torch / "__init__.py").write_text(_QUICK_TORCH.replace("= ABI", f"= {has_new_abi}"))
    return target

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import write_files

import extsmith

# Every Python that loads an extension imports torch, which costs more than these compiles.
_IMPORTS = """
import json, os, sys, torch, extsmith
from pathlib import Path
from extsmith import load, load_inline
"""
_SERVER = """
for line in sys.stdin:
    code = json.loads(line)
    if not os.fork():
        try:
            exec(code["setup"])
            answer = {"value": eval(code["expression"])}
        except BaseException as error:
            answer = {"error": [[kind.__name__ for kind in type(error).__mro__], str(error)]}
        print(json.dumps(answer), flush=True)
        os._exit(0)
    if os.wait()[1]:
        print(json.dumps({"error": [[], "the process died"]}), flush=True)
"""


def _with_extsmith():
    return {**os.environ, "PYTHONPATH": str(Path(extsmith.__file__).parent.parent)}


@pytest.fixture(autouse=True)
def torchs_own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))


@pytest.fixture(scope="session")
def forker():
    """A Python that has imported torch, and forks a process for each piece of code."""
    command = [sys.executable, "-c", _IMPORTS + _SERVER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=_with_extsmith(), text=True, **pipes) as process:
        yield process


class Project:
    """A folder of sources, new processes that load them, and a count of what the compiler was asked for."""

    def __init__(self, folder, forker):
        self.folder = folder
        self.forker = forker
        self.stderr = ""
        self.variables = {}
        # As under `extsmith run`, the compiler wrappers report to this folder.
        self.state = write_files(folder.parent / "state", {"limit": "2", "slots/0": "", "slots/1": ""})
        folder.mkdir()

    def write(self, files):
        write_files(self.folder, files)

    def answer(self, expression, setup=""):
        variables = {**os.environ, "EXTSMITH_BUILD_STATE": str(self.state), **self.variables}
        log = self.state / "stderr"
        prelude = (
            f"os.environ.clear(); os.environ.update({ {n: str(v) for n, v in variables.items()}!r})\n"
            f"os.chdir({str(self.folder)!r}); sys.stderr = open({str(log)!r}, 'w')\n"
        )
        print(
            json.dumps({"setup": prelude + setup, "expression": expression}),
            file=self.forker.stdin,
            flush=True,
        )
        answer = json.loads(self.forker.stdout.readline())
        self.stderr = log.read_text()
        return answer

    def evaluate(self, expression, setup=""):
        answer = self.answer(expression, setup)
        assert "value" in answer, f"{answer['error'][1]}\n{self.stderr}"
        return answer["value"]

    def error(self, expression, kind="RuntimeError", setup=""):
        kinds, message = self.answer(expression, setup)["error"]
        assert kind in kinds, message
        return message

    def compiled(self):
        """The names of the files compiled since the last call."""
        events = self.state / "events"
        events.touch()
        told = [json.loads(line) for line in events.read_text().splitlines()]
        events.unlink()
        names = (Path(event["compiled"]).name for event in told if "compiled" in event)
        return sorted(name for name in names if name not in ("host.cpp", "device.cu"))  # a toolchain's proof


@pytest.fixture
def project(tmp_path, forker):
    return Project(tmp_path / "project", forker)


@pytest.fixture
def light():
    """Makes the source of a module that includes little. `answer()` returns `value`."""

    def source(value, before=""):
        return f"""#include <Python.h>
{before}
#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
static PyObject* answer(PyObject*, PyObject*) {{ return PyLong_FromLong({value}); }}
static PyMethodDef methods[] = {{{{"answer", answer, METH_NOARGS, nullptr}}, {{}}}};
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "light", nullptr, -1, methods}};
PyMODINIT_FUNC JOIN(PyInit_, TORCH_EXTENSION_NAME)() {{ return PyModule_Create(&definition); }}
"""

    return source

"""Throw-away environments, small projects and a package index, for tests that run real tools."""

import functools
import hashlib
import http.server
import json
import os
import subprocess
import sys
import tarfile
import textwrap
import threading
import zipfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from schemas import validated


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return folder


def write_program(path, script):
    write_files(path.parent, {path.name: f"#!/bin/sh\n{script}\n"})
    path.chmod(0o755)
    return path


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def everything_in(folder):
    """With .git, empty folders, links, modes and dates."""
    found = {}
    for path in (folder, *folder.rglob("*")):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        found[path] = (content, status.st_mode, status.st_mtime_ns)
    return found


def folder_of_links(folder):
    """In the place of a link to a folder, so that entries can be added and replaced."""
    real = folder.resolve()
    folder.unlink()
    folder.mkdir()
    for entry in real.iterdir():
        if entry.name != "__pycache__":
            (folder / entry.name).symlink_to(entry)
    return folder


def git(folder, *arguments):
    identity = [
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "-c",
        "protocol.file.allow=always",
    ]
    return subprocess.check_output(["git", *identity, *map(str, arguments)], cwd=folder, text=True).strip()


def commit_all(folder):
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "Change")
    return git(folder, "rev-parse", "HEAD")


@functools.cache
def _top_level_paths(name):
    """Of an installed distribution and all that it depends on."""
    distribution = metadata.distribution(name)
    paths = {
        Path(distribution.locate_file(file.parts[0])) for file in distribution.files if file.parts[0] != ".."
    }
    for requirement in map(Requirement, distribution.requires or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            paths |= _top_level_paths(requirement.name)
    return frozenset(path for path in paths if path.name != "__pycache__")


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def package(self):
        return self.json["packages"][-1]

    @property
    def code(self):
        return self.json["causes"][0]["code"]


def extsmith(*arguments, status=0, cwd=None, **variables):
    command = [sys.executable, "-m", "extsmith", *map(str, arguments)]
    variables = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run(
        command, cwd=cwd, env=variables, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == status, done.stdout + done.stderr
    if "--json" in command and "--" not in command[: command.index("--json")] and done.stdout:
        validated(done.stdout, command[3])
    return Result(done.returncode, done.stdout, done.stderr)


class Target:
    """A virtual environment with no pip, as uv makes them. Its packages are links to the test runner's."""

    def __init__(self, folder, packages=("torch", "setuptools")):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        self.folder = folder
        self.python = folder / "bin" / "python"
        self.site = next(folder.glob("lib/*/site-packages"))
        for path in frozenset().union(*map(_top_level_paths, packages)):
            (self.site / path.name).symlink_to(path)

    def extsmith(self, command, *arguments, **options):
        return extsmith(command, "--python", self.folder, *arguments, **options)

    def install(self, *arguments, **options):
        return self.extsmith("install", "--json", *arguments, **options)

    def evaluate(self, code):
        """What the code prints, with no variable set."""
        done = subprocess.run([self.python, "-c", code], env={}, cwd="/", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    @property
    def contents(self):
        return sorted(path.name for path in self.site.iterdir() if path.name != "__pycache__")


def module_source(name, value="42", before=""):
    """A Python module that links against torch and compiles in a second. `answer()` returns `value`."""
    return f"""
#include <Python.h>
#include <c10/util/Exception.h>
{before}
static PyObject* answer(PyObject*, PyObject*) {{
  try {{
    TORCH_CHECK(false, {value});
  }} catch (const c10::Error& error) {{
    return PyLong_FromLong(std::stol(error.msg()));
  }}
}}
static PyMethodDef methods[] = {{{{"answer", answer, METH_NOARGS, nullptr}}, {{}}}};
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{name}", nullptr, -1, methods}};
PyMODINIT_FUNC PyInit_{name}() {{ return PyModule_Create(&definition); }}
"""


def setup_script(name, extensions=None, before="", options="", build="BuildExtension"):
    extensions = extensions or f'CppExtension("{name}._C", ["module.cpp"])'
    return f"""
import os, torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension
{textwrap.dedent(before)}
setup(name="{name}", version="1.0", packages=["{name}"], ext_modules=[{extensions}],
      cmdclass={{"build_ext": {build}}}, {options})
"""


def extension_project(folder, name="sample", files=None, **setup):
    usual = {
        "setup.py": setup_script(name, **setup),
        "module.cpp": module_source("_C"),
        f"{name}/__init__.py": "import torch\nfrom ._C import answer\n",
    }
    return write_files(folder, usual | (files or {}))


class PackageIndex:
    """A real simple index on the loopback address."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

        class Quiet(http.server.SimpleHTTPRequestHandler):
            def log_message(self, *_):
                pass

        self.server = http.server.ThreadingHTTPServer(
            ("127.0.0.1", 0), functools.partial(Quiet, directory=folder)
        )
        self.url = f"http://127.0.0.1:{self.server.server_port}/"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def _file(self, name, filename):
        folder = self.folder / name.replace("_", "-")
        folder.mkdir(exist_ok=True)
        return folder / filename

    def _list(self, file):
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        with (file.parent / "index.html").open("a") as page:
            page.write(f'<a href="{file.name}#sha256={digest}">{file.name}</a>\n')
        return file

    def add_source(self, project, name, version="1.0"):
        file = self._file(name, f"{name}-{version}.tar.gz")
        with tarfile.open(file, "w:gz") as archive:
            archive.add(project, f"{name}-{version}")
        return self._list(file)

    def add_pure_wheel(self, name, version="1.0", code="", requires=()):
        file, info = self._file(name, f"{name}-{version}-py3-none-any.whl"), f"{name}-{version}.dist-info"
        fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(f"{name}.py", code)
            archive.writestr(
                f"{info}/METADATA", "\n".join([*fields, *(f"Requires-Dist: {r}" for r in requires)])
            )
            archive.writestr(
                f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            )
            archive.writestr(f"{info}/RECORD", "")
        return self._list(file)


def target_with(torch, folder):
    """An environment over a real torch of this version, which is kept between runs."""
    base = Path(__file__).parents[1] / ".envs" / f"torch-{torch}"
    if not list(base.glob("lib/*/site-packages/torch-*.dist-info")):
        subprocess.run([sys.executable, "-m", "venv", base], check=True)
        subprocess.run([base / "bin/pip", "install", "--quiet", f"torch=={torch}"], check=True)
    target = Target(folder, packages=())
    (target.site / "torch.pth").write_text(str(next(base.glob("lib/*/site-packages"))))
    return target

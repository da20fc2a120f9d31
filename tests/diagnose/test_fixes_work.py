"""Faults provoked with real tools. The first commands that `explain` prints must fix each, as they stand."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import Target, commit_all, git, write_files

import extsmith

MODULE = """
#include <Python.h>
%s
#ifdef NEEDS
extern int needed(void) __asm__(NEEDS);
#else
static int needed(void) { return 42; }
#endif
static PyObject* answer(PyObject* self, PyObject* nothing) { return PyLong_FromLong(needed()); }
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, NULL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", NULL, -1, methods};
PyMODINIT_FUNC PyInit__C(void) { return PyModule_Create(&definition); }
"""
# The variables stand for the other machine on which a wheel was built.
SETUP = """
import os
from setuptools import Extension, setup
macros = [("NEEDS", '"%s"' % os.environ["NEEDS"])] if "NEEDS" in os.environ else []
sources, flags = [{source!r}], []
{script}
extension = Extension("{module}._C", sources, define_macros=macros, extra_compile_args=flags,
                      extra_link_args=os.environ.get("LINK", "").split())
setup(name="{name}", version="1.0", packages=["{module}"], ext_modules=[] if "SKIP" in os.environ else [extension])
"""
OLD_TORCH = "NEEDS=_ZN3c104cuda9GoneAwayEi"
PIP = "python -m pip install --no-build-isolation --no-cache-dir"
CATALOGUED = "gptqmodel"


class User:
    """Someone with an active environment, a folder and a package index."""

    def __init__(self, folder, index):
        self.folder, self.index = folder / "work", index
        self.folder.mkdir()
        target = Target(folder / "env", packages=("torch", "setuptools", "pip"))
        self.site = target.site
        programs = write_files(folder / "bin", {"pip": '#!/bin/sh\nexec python -m pip "$@"\n'})
        (programs / "pip").chmod(0o755)
        (programs / "extsmith").symlink_to(Path(sys.executable).with_name("extsmith"))
        path = os.pathsep.join([str(target.python.parent), str(programs), os.environ["PATH"]])
        self.variables = {
            **os.environ,
            "PATH": path,
            "VIRTUAL_ENV": str(target.folder),
            "EXTSMITH_CPU_ONLY": "1",
        }

    def project(
        self, module="quill", name=None, script="", before="", source="module.c", files=None, at=None
    ):
        usual = {
            "setup.py": SETUP.format(name=name or module, module=module, script=script, source=source),
            source: MODULE % before,
            f"{module}/__init__.py": "from . import _C\nanswer = _C.answer\n",
        }
        return write_files(self.folder / (at or "source"), usual | (files or {}))

    def publish(self, module="quill", name=None, **options):
        self.index.add_source(self.project(module, name, **options), name or module)

    def shell(self, *commands):
        return subprocess.run(
            ["bash", "-ec", "\n".join(commands)],
            cwd=self.folder,
            env=self.variables,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def run(self, *commands):
        done = self.shell(*commands)
        assert done.returncode == 0, "\n".join([*commands, done.stdout])

    def follows_the_fix(self, failing, *then, before=()):
        failed = self.shell(*before, failing)
        assert failed.returncode, failed.stdout
        cause = extsmith.explain(failed.stdout).causes[0]
        commands = next(fix.commands for fix in cause.fixes if fix.commands)
        self.run(*before, *commands, *(then or [failing]))


def use(module="quill"):
    return f"python -c 'import {module}; assert {module}.answer() == 42'"


@pytest.fixture
def user(tmp_path, index):
    return User(tmp_path, index)


# At import.


def test_built_for_another_torch(user):
    user.publish()
    user.run(f"{OLD_TORCH} {PIP} quill")
    user.follows_the_fix(use())


@pytest.mark.real
def test_built_for_another_torch_from_a_folder(user):
    user.run(f"{OLD_TORCH} {PIP} {user.project()}", "rm -r source/build")
    user.follows_the_fix(use())


@pytest.mark.real
def test_the_distribution_has_another_name_than_its_module(user):
    user.publish(name="fast_feathers")
    user.run(f"{OLD_TORCH} {PIP} fast_feathers")
    user.follows_the_fix(use())


@pytest.mark.real
def test_a_catalogued_package_built_for_another_torch(user):
    user.publish(CATALOGUED)
    user.run(f"{OLD_TORCH} {PIP} {CATALOGUED}")
    user.follows_the_fix(use(CATALOGUED))


@pytest.mark.real
def test_a_catalogued_package_is_not_installed(user):
    user.publish(CATALOGUED)
    user.follows_the_fix(use(CATALOGUED))


@pytest.mark.real
def test_an_old_library_in_a_checkout(user):
    user.project(at=".")
    user.run(f"{OLD_TORCH} python setup.py build_ext --inplace")
    user.follows_the_fix(use())


@pytest.mark.real
def test_a_checkout_that_was_never_built(user):
    user.project(at=".")
    user.follows_the_fix(use())


@pytest.mark.real
def test_installed_without_its_compiled_part(user):
    user.publish()
    user.run(f"SKIP=1 {PIP} quill")
    user.follows_the_fix(use())


@pytest.mark.real
def test_built_for_another_cuda(user):
    user.publish()
    user.run(
        "echo 'int cudaFree(void) { return 0; }' | gcc -shared -xc - -Wl,-soname,libcudart.so.9.2 -o stub.so",
        f"NEEDS=cudaFree LINK=$PWD/stub.so {PIP} quill",
    )
    user.follows_the_fix(use())


@pytest.mark.real
def test_built_for_a_newer_glibc(user):
    user.publish()
    user.run(
        "echo 'GLIBC_2.99 { global: later; };' > versions",
        "echo 'int later(void) { return 0; }' > stub.c",
        "gcc -shared stub.c -Wl,-soname,libm.so.6,--version-script=versions -o stub.so",
        f"NEEDS=later LINK=$PWD/stub.so {PIP} quill",
    )
    user.follows_the_fix(use())


@pytest.mark.real
def test_a_kernel_was_left_out_by_the_architecture_list(user):
    script = 'if "9.0" in os.environ.get("TORCH_CUDA_ARCH_LIST", ""): sources.append("hopper.c")'
    user.publish(
        script=script + """\nmacros = [("NEEDS", '"multiply_sm90"')]""",
        files={"hopper.c": "int multiply_sm90(void) { return 42; }"},
    )
    user.run(f"{PIP} quill")
    user.follows_the_fix(use())


@pytest.mark.real
def test_an_extension_of_the_repository_was_never_built(user):
    user.project("chamfer_cuda", at="ops/chamfer")
    user.follows_the_fix(use("chamfer_cuda"))


def test_a_dependency_is_missing_at_import(user):
    user.index.add_pure_wheel("einops")
    user.follows_the_fix("python -c 'import einops'")


@pytest.mark.real
def test_a_node_lacks_its_requirements(user):
    user.index.add_pure_wheel("inkwell")
    write_files(
        user.folder / "custom_nodes/ink", {"node.py": "import inkwell", "requirements.txt": "inkwell"}
    )
    user.follows_the_fix("python $PWD/custom_nodes/ink/node.py")


@pytest.mark.real
def test_a_program_refuses_an_old_package(user):
    for version in (1, 2):
        user.index.add_pure_wheel("inkwell", f"{version}.0", f"version = {version}")
    check = "assert inkwell.version > 1, 'ink requires inkwell >= 2.0, but found 1.0'"
    write_files(user.folder, {"main.py": f"import inkwell\n{check}"})
    user.run("pip install inkwell==1.0")
    user.follows_the_fix("python main.py")


@pytest.mark.real
def test_a_package_hides_why_its_library_did_not_load(user):
    user.index.add_pure_wheel("bitsandbytes", "0.1", "raise SystemExit('bitsandbytes library load error')")
    user.index.add_pure_wheel("bitsandbytes", "0.2")
    user.run("pip install bitsandbytes==0.1")
    user.follows_the_fix("python -c 'import bitsandbytes'")


# In a build.


@pytest.mark.real
def test_build_isolation_hides_torch(user):
    settings = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    backend = (
        "def __getattr__(name):\n import torch, setuptools.build_meta as real\n return getattr(real, name)"
    )
    user.publish(files={"pyproject.toml": settings, "backend.py": backend})
    # setuptools has its own copy of the code.
    write_files(
        user.site, {"wheel-0.45.dist-info/METADATA": "Metadata-Version: 2.1\nName: wheel\nVersion: 0.45"}
    )
    user.follows_the_fix("pip install quill", use())


@pytest.mark.real
@pytest.mark.parametrize("requirement", ["einops", "versioneer"])
def test_the_build_script_lacks_a_package(user, requirement):
    user.index.add_pure_wheel(requirement)
    user.publish(script=f"import {requirement}")
    user.follows_the_fix(f"{PIP} quill", use())


@pytest.mark.real
def test_a_variable_is_defined_twice(user):
    user.publish(before="int state;", script='sources.append("other.c")', files={"other.c": "int state;"})
    user.follows_the_fix(f"{PIP} quill", f"{PIP} quill", use())


@pytest.mark.real
def test_the_compiler_variable_names_nothing(user):
    user.publish()
    user.follows_the_fix(f"{PIP} quill", use(), before=["export CC=/nowhere/gcc"])


@pytest.mark.real
def test_the_cxx_standard_is_too_low(user):
    before = "#include <optional>\nstd::optional<int> maybe;"
    folder = user.project(source="module.cpp", before=before, script='flags = ["-std=c++14"]')
    user.follows_the_fix(f"{PIP} {folder}", use())


@pytest.mark.real
def test_a_submodule_was_not_fetched(user, tmp_path):
    library = write_files(tmp_path / "glm", {"glm/glm.hpp": ""})
    commit_all(library)
    origin = user.project(before='#include "third_party/glm/glm/glm.hpp"', at=tmp_path / "origin")
    commit_all(origin)
    git(origin, "submodule", "add", str(library), "third_party/glm")
    commit_all(origin)
    user.run(f"git clone {origin} .")
    user.follows_the_fix(f"{PIP} .", f"{PIP} .", "cd /", use())


@pytest.mark.real
def test_the_locale_cannot_read_the_readme(user):
    user.publish(script='open("README.md").read()', files={"README.md": "naïve"})
    locale = ["export LC_ALL=C PYTHONUTF8=0 PYTHONCOERCECLOCALE=0"]
    user.follows_the_fix(f"{PIP} quill", f"{PIP} quill", use(), before=locale)


@pytest.mark.real
def test_a_pinned_version_does_not_exist(user):
    user.index.add_pure_wheel("inkwell", "1.1")
    user.follows_the_fix("pip install inkwell==0.9", "python -c 'import inkwell'")


@pytest.mark.real
def test_a_wheel_was_withdrawn(user):
    user.index.add_pure_wheel("inkwell", "1.0")
    user.index.add_pure_wheel("inkwell", "2.0").unlink()
    user.follows_the_fix("pip install inkwell", "python -c 'import inkwell'")

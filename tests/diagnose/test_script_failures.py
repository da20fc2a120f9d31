"""Build scripts that stop by themselves, or that need a newer setuptools."""

import subprocess
import sys

import pytest
from support import Target, extension_project, write_files

from extsmith import explain

SENTENCE = "Could not find libquill.so in ../build."
MESSAGE = f"Looking for quill\n{SENTENCE}\nBuild it and set QUILL_PATH"
QUOTED = f'the build script stops with: "{SENTENCE} Build it and set QUILL_PATH"'
FAILED = "error: subprocess-exited-with-error\n\n× python setup.py egg_info did not run successfully.\n│ exit code: 1\n"


@pytest.mark.parametrize(
    "log",
    [
        f"{FAILED}╰─> [3 lines of output]\n{MESSAGE}\n[end of output]\n\nerror: metadata-generation-failed\n",
        f"Running command python setup.py egg_info\n{MESSAGE}\n{FAILED}╰─> See above for output.\n",
        f"× Failed to build `quill`\n[stdout]\n{MESSAGE}\n\nhint: This usually indicates a problem with the package\n",
    ],
)
def test_a_scripts_own_message_is_quoted_from_a_log(log):
    assert explain(log).causes[0].summary == QUOTED


@pytest.mark.parametrize(
    "last",
    [
        "running build_ext for quill",
        "raise Failed(code, command)",
        "ninja: build stopped: subcommand failed.",
    ],
)
def test_a_build_tools_output_is_not_quoted(last):
    log = f"{FAILED}╰─> [2 lines of output]\nno GPU was found here\n{last}\n[end of output]\n"

    assert "stops with" not in explain(log).causes[0].summary


def test_install_quotes_it(target, tmp_path):
    project = extension_project(tmp_path / "p", before=f"print({MESSAGE!r}); raise SystemExit(1)")

    assert target.install(project, "--plain", status=1).json["causes"][0]["summary"] == QUOTED


@pytest.mark.parametrize(
    ("error", "requirement"),
    [
        ("ModuleNotFoundError: No module named 'setuptools.command.bdist_wheel'", "setuptools>=70.1,<81"),
        ("ImportError: cannot import name 'build' from 'setuptools.command'", "setuptools>=62.4,<81"),
        ("ImportError: cannot import name 'CompileError' from 'setuptools.errors'", "setuptools>=59,<81"),
        ("ImportError: cannot import name 'Feature' from 'setuptools'", "setuptools<70"),
    ],
)
def test_a_missing_part_of_setuptools_is_either_too_new_or_too_old(error, requirement):
    assert explain(error).causes[0].remedy.build_requirements == (requirement,)


def test_a_newer_setuptools_is_used_for_the_build_alone(tmp_path):
    target = Target(tmp_path / "target", packages=("torch",))
    for link in (
        *target.site.glob("setuptools*"),
        *target.site.glob("*distutils*"),
        *target.site.glob("pkg_resources"),
    ):
        link.unlink()  # these lead to the test runner's own setuptools
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", target.python]
    subprocess.run([*install, "setuptools==68.2.2"], check=True)
    script = """
        from setuptools import Extension, setup
        from setuptools.command.bdist_wheel import bdist_wheel
        setup(name="new", version="1", ext_modules=[Extension("new", ["new.c"])])
    """
    module = """
        #include <Python.h>
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "new", "built", -1};
        PyMODINIT_FUNC PyInit_new(void) { return PyModule_Create(&definition); }
    """

    target.install(write_files(tmp_path / "p", {"setup.py": script, "new.c": module}), "--plain")

    assert (
        target.evaluate("import new, setuptools; print(new.__doc__, setuptools.__version__)")
        == "built 68.2.2"
    )

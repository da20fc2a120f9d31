"""Runs an earlier extsmith on a tiny project, and keeps the text files that it wrote as fixtures.

    mkdir /tmp/old && git archive COMMIT src | tar -x -C /tmp/old
    PYTHONPATH=tests python tests/stored/record.py /tmp/old/src tests/stored/COMMIT

Never edit the fixtures to make a test pass: users have these files.
"""

import ensurepip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from binary_support import wheel
from stored.placeholders import placeholders
from support import Target, module_source, write_files, write_program

SETUP = """
import os
from importlib.util import find_spec
from setuptools import Extension, setup
torch = os.path.dirname(find_spec("torch").origin)
macros = [("VALUE", os.environ.get("SAMPLE_VALUE", "1"))]
folders = dict(include_dirs=[torch + "/include"], library_dirs=[torch + "/lib"])
module = Extension("sample", ["module.cpp"], define_macros=macros, libraries=["c10"], **folders)
setup(name="sample", version="1.0", ext_modules=[module])
"""
NOTES = """
format = 1

[[project]]
name = "noted"
versions = ">=1.0"
first_use = true
variables = { NOTED_BACKEND = "cpu" }
programs = ["noted-tool"]

[[program]]
name = "noted-tool"
package = "noted-package"
"""
SETTINGS = """
[tool.extsmith]
format = 1
python = "./target"
notes = "notes.toml"
jobs = 3
cpu-only = true
offline = true
"""
DOWNLOAD_TOOL = """
import os, sys
from extsmith.guest.jit.seals import seal
from extsmith.store.files import digest_of
folder = f"{sys.argv[1]}/program-{digest_of('noted-package')[:8]}"
os.rename("tool", folder)
seal(folder, "extsmith-tool.json", packages=[])
"""


def run_old_release(old, top):
    """Returns the target's site-packages."""
    target = Target(top / "target")
    variables = {"PATH": os.environ["PATH"], "HOME": str(top), "PYTHONPATH": str(old), "CXX": "g++"}
    variables["EXTSMITH_CACHE_DIR"] = str(top / "cache")

    def run(*words, python=sys.executable, **more):
        return subprocess.check_output([python, *map(str, words)], cwd=top, env=variables | more, text=True)

    def run_pip(*words):
        pip = next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl")) / "pip"
        run(*words[:-1], pip, "install", "--no-index", "--no-compile", words[-1], python=target.python)

    write_files(top / "project", {"setup.py": SETUP, "module.cpp": module_source("sample", "VALUE")})
    write_files(top, {"notes.toml": NOTES, "pyproject.toml": SETTINGS})
    run("-m", "extsmith", "install", "--lock", "build.lock", "./project", SAMPLE_VALUE="7")
    run("-m", "extsmith", "build", "--write-index", "-o", "wheelhouse", "./project", SAMPLE_VALUE="7")
    for file in (top / "wheelhouse").glob("*.whl"):
        with zipfile.ZipFile(file) as archive:
            archive.extractall(file.with_suffix(".unpacked"))

    first, second = (
        wheel(top / "wheels", {"noted.py": f"VERSION = {number}\n"}, "noted", f"{number}.0", "py3-none-any")
        for number in (1, 2)
    )
    run_pip(first)
    (top / "env.sh").write_text(run("-m", "extsmith", "env"))
    write_program(top / "tool/bin/noted-tool", 'echo "noted-tool $*"')
    (top / "cache/v1/tools").mkdir(exist_ok=True)
    run("-c", DOWNLOAD_TOOL, top / "cache/v1/tools")
    # Nothing closes the journal, as when extsmith is killed during an upgrade.
    journal = target.site / ".extsmith-unfinished"
    run_pip(old / "extsmith/guest/journal.py", journal, json.dumps([str(target.site)]), second)
    return target.site


def keep_text_files(source, destination, values):
    def with_placeholders(text):
        for name, value in values.items():
            text = text.replace(value, name)
        return text

    for file in [source] if source.is_file() else source.rglob("*"):
        if file.is_file() and not file.is_symlink() and b"\0" not in (data := file.read_bytes()):
            copy = destination / with_placeholders(str(file.relative_to(source.parent)))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(with_placeholders(data.decode()))
            shutil.copymode(file, copy)


def main(old, fixtures):
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder)
        site, values = run_old_release(old, top), placeholders(top, old)
        for name in ("project", "build.lock", "notes.toml", "pyproject.toml", "env.sh", "wheelhouse"):
            keep_text_files(top / name, fixtures, values)
        for wrappers in (top / "cache/v1/kits").iterdir():
            if wrappers.is_dir() and wrappers.name not in (top / "env.sh").read_text():
                shutil.rmtree(wrappers)
            elif wrappers.is_dir():  # its checksums do not hold once the paths are replaced
                (wrappers / "extsmith-seal.json").unlink()
        for area in ("kits", "tools", "wheels"):
            keep_text_files(top / "cache/v1" / area, fixtures / "cache/v1", values)
        (fixtures / "ruff.toml").write_text('exclude = ["*"]  # the lock has a hash of the project\n')
        keep_text_files(site / "sample-1.0.dist-info", fixtures / "installed", values)
        for path in (*site.glob("noted*"), site / ".extsmith-unfinished"):
            keep_text_files(path, fixtures / "interrupted", values)


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))

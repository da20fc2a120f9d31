import itertools
import json

import pytest
from support import write_files

from extsmith.cli.main import main

SETUP = """
from glob import glob
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

sources = glob("src/*.cpp") + glob("src/*.cu")
setup(name="demo", ext_modules=[CUDAExtension("demo", sources)], cmdclass={"build_ext": BuildExtension})
"""


class Answer:
    def __init__(self, status, document):
        self.status, self.json = status, document
        self.blocking = [cause for cause in document["causes"] if cause.get("blocking")]
        self.handled = [cause for cause in document["causes"] if cause.get("blocking") is False]
        self.warnings = document.get("warnings", [])

    @property
    def severity(self):
        """Of the worst problem."""
        assert self.status == bool(self.blocking)
        return next((name for name in ("blocking", "handled", "warnings") if getattr(self, name)), "clean")


@pytest.fixture
def project(tmp_path):
    """Writes a project, whose setup.py compiles src/ unless it brings its own."""
    numbers = itertools.count()
    return lambda files: write_files(tmp_path / f"project{next(numbers)}", {"setup.py": SETUP, **files})


@pytest.fixture
def check(capsys):
    def run(spec, *options, torch="2.4"):
        status = main(
            ["check", str(spec), "--json", *(["--torch", torch] if torch else []), *map(str, options)]
        )
        return Answer(status, json.loads(capsys.readouterr().out))

    return run

"""The machine-specific values in the stored files, and the placeholders that stand for them."""

import hashlib
import json
import os
import platform
import runpy
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import ninja
from binary_support import SUFFIX, TAG, TORCH_LIB

import extsmith

PACKAGE_PARENT = Path(extsmith.__file__).parents[1]


def _sha256(file):
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


def placeholders(top, package_parent=PACKAGE_PARENT):
    """A value comes before the shorter ones that it may contain."""
    cxx, ninja_program = shutil.which("g++"), os.path.join(ninja.BIN_DIR, "ninja")
    torch = runpy.run_path(str(TORCH_LIB.parent / "version.py"))
    return {
        "@TOP@": str(top),
        "@PACKAGE_PARENT@": str(package_parent),
        "@PYTHON_INCLUDE@": sysconfig.get_path("include"),
        "@SITE_PACKAGES@": sysconfig.get_path("purelib"),
        "@PYTHON@": sys.executable,
        "@INSTALLED_PARENT@": str(PACKAGE_PARENT),
        "@STDLIB@": sysconfig.get_path("stdlib"),
        "@PYTHON_LIB@": sys.base_prefix + "/lib/",
        "@CXX@": cxx,
        "@CC@": shutil.which("gcc"),
        "@CXX_SHA256@": _sha256(cxx),
        "@NINJA_SHA256@": _sha256(ninja_program),
        "@GCC_VERSION@": subprocess.check_output([cxx, "-dumpfullversion"], text=True).strip(),
        "@NINJA_VERSION@": ".".join(metadata.version("ninja").split(".")[:3]),
        "@TORCH_LABEL@": "torch" + torch["__version__"].replace("+", "_"),
        "@TORCH_VERSION@": torch["__version__"],
        '"torch_cuda": "@TORCH_CUDA@"': f'"torch_cuda": {json.dumps(torch["cuda"])}',
        "@SETUPTOOLS_VERSION@": metadata.version("setuptools"),
        "@SUFFIX@": SUFFIX,
        "@TAG@": TAG,
        "@PROCESSOR@": platform.machine(),
        "@PYTHON_VERSION@": sysconfig.get_python_version(),
    }

"""Every row of the Python table has a use, which fails as it is and has the right value once mended."""

import builtins
import collections.abc
import io
import math
import mmap
import queue
import runpy
import sys
import sysconfig
import time
from importlib import metadata
from importlib.util import find_spec

import pytest
import setuptools

from extsmith.knowledge.files import table
from extsmith.mend.rows import expanded
from extsmith.mend.rules.python import RENAME_KEYS

numpy, torch = pytest.importorskip("numpy", minversion="2"), pytest.importorskip("torch")
ROWS = table("mends/python")
NAMES = [
    ((name := f"{group['module']}.{row['old']}".rpartition("."))[0], row | {"old": name[2]})
    for group in ROWS["rename"]
    for row in expanded(group["names"], RENAME_KEYS)
]

# What follows the name in a use, and the value that it had.
USES = {
    "torch._six": {
        **{name: ("", name != "PY2") for name in ("PY2", "PY3", "PY37")},
        "container_abcs": ("", collections.abc),
        "int_classes": ("", int),
        "queue": ("", queue),
        "builtins": ("", builtins),
        "imap": ("(abs, [-1]).__next__()", 1),
        "FileNotFoundError": ("", FileNotFoundError),
        "StringIO": ("", io.StringIO),
        "istuple": ("((1, 2))", True),
        "string_classes": ("", (str, bytes)),
        "inf": ("", math.inf),
        "nan": (".hex()", "nan"),
    },
    "torch.hub": {"_download_url_to_file": ("", torch.hub.download_url_to_file)},
    "numpy": {
        **{kind.__name__: ("", kind) for kind in (int, float, complex, object, str, bool)},
        "long": ("", int),
        "unicode": ("", str),
        **{
            name: ("(0).dtype.name", dtype)
            for name, dtype in {"float_": "float64", "complex_": "complex128", "bool8": "bool"}.items()
        },
        "int0": ("(0).nbytes", 8),
        "unicode_": ("('a')", "a"),
        "string_": ("('a')", b"a"),
        **dict.fromkeys(("Inf", "Infinity", "infty", "PINF"), ("", math.inf)),
        "NINF": (" ** 3", -math.inf),
        **dict.fromkeys(("NaN", "NAN"), (".hex()", "nan")),
        "product": ("([2, 3])", 6),
        "cumproduct": ("([2, 3]).tolist()", [2, 6]),
        "alltrue": ("([1, 0])", False),
        "sometrue": ("([1, 0])", True),
        "round_": ("(1.26, 1)", 1.3),
    },
    "collections": {name: ("", getattr(collections.abc, name)) for name in collections.abc.__all__},
    "fractions": {"gcd": ("(12, -18)", -6)},
    "time": {"clock": ("", time.process_time)},
    "imp": {
        "reload": ("(__import__('colorsys')).__name__", "colorsys"),
        "new_module": ("('made').__name__", "made"),
        "load_source": ("('loaded', __import__('colorsys').__file__).rgb_to_hsv(1, 0, 0)", (0, 1, 1)),
        "load_dynamic": (f"('_dynamic.mmap', {find_spec('mmap').origin!r}).PAGESIZE", mmap.PAGESIZE),
    },
    "distutils.version": {"LooseVersion": ("('1.9.0a0+git') < '1.10'", True)},
    "distutils.util": {"strtobool": ("('Yes')", 1)},
    "distutils.spawn": {"find_executable": ("('sh', '/bin')", "/bin/sh")},
    "distutils.sysconfig": {
        "get_config_var": ("('SOABI')", sysconfig.get_config_var("SOABI")),
        "get_config_vars": ("('SOABI')", [sysconfig.get_config_var("SOABI")]),
    },
    "numpy.distutils.system_info": {"get_info": ("('m')['libraries']", ["m"])},
    "numpy.distutils.misc_util": {"get_numpy_include_dirs": ("()", [numpy.get_include()])},
    "numpy.distutils.core": {"setup": ("", setuptools.setup), "Extension": ("", setuptools.Extension)},
    "numpy.distutils.extension": {"Extension": ("", setuptools.Extension)},
    "pkg_resources": {
        "get_distribution": ("('pytest').version", metadata.version("pytest")),
        "DistributionNotFound": (
            "; pkg_resources.get_distribution('pytest').version",
            metadata.PackageNotFoundError,
        ),
    },
}
SCRIPTS = {
    "pkg_resources": "import pkg_resources",
    "the packaging inside pkg_resources": "from pkg_resources import packaging",
    "distutils' MSVC compilers": "from distutils.msvccompiler import MSVCCompiler",
    "use_2to3": "options = dict(use_2to3=True)",
    "setuptools.Feature": "from setuptools import Feature",
}


@pytest.mark.parametrize(
    "form", ["import {0}\nvalue = {0}.{1}{2}", "from {0} import {1} as old\nvalue = old{2}"]
)
def test_each_name(mend, monkeypatch, form):
    for module in ("pkg_resources", "imp", "distutils", "numpy.distutils"):
        for name in [module, *(name for name in sys.modules if name.startswith(f"{module}."))]:
            monkeypatch.setitem(sys.modules, name, None)
    files = {}
    for module, row in NAMES:
        source = form.format(module, row["old"], USES[module][row["old"]][0])
        source = f"import pkg_resources\n{source}" if "with" in row and form.startswith("from") else source
        files[f"{module}-{row['old']}.py"] = source
        if "back" not in row:
            with pytest.raises((ImportError, AttributeError)):
                exec(source, {})

    mending = mend(files, numpy=(1, 26), setuptools=None)
    mend({name: (mend.folder / name).read_text() for name in files}, setuptools=None)

    assert not mending.remaining
    for module, row in NAMES:
        value = runpy.run_path(mend.folder / f"{module}-{row['old']}.py")["value"]
        assert value == USES[module][row["old"]][1], row


@pytest.mark.parametrize("module", ROWS["modules"])
def test_each_module_that_is_gone_is_reported(mend, module):
    (found,) = mend({"a.py": f"import os\nfrom {module} import something"}, setuptools=None).remaining

    assert (found.name, found.line) == (module, 2)


@pytest.mark.parametrize("row", ROWS["setuptools"], ids=lambda row: row["uses"])
def test_each_old_part_of_setuptools_is_asked_for(mend, row):
    files = {"setup.py": SCRIPTS[row["uses"]]}

    assert row["requirement"] in mend(files).build_requirements
    assert row["requirement"] not in mend(files, setuptools=(int(row["gone"]) - 1,)).build_requirements

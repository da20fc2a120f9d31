import runpy
import sys
from importlib import metadata

import pytest
from support import write_files


@pytest.mark.parametrize(
    ("source", "value"),
    [
        (
            "from torch._six import string_classes as s, int_classes, inf\nvalue = s, int_classes, inf > 9",
            ((str, bytes), int, True),
        ),
        (
            "def f():\n    from torch._six import container_abcs, PY3\n"
            "    return isinstance([], container_abcs.Sized) and PY3\nvalue = f()",
            True,
        ),
        ("import torch._six\nvalue = torch._six.PY3, torch.__name__", (True, "torch")),
        (
            "from torch import _six, nn\nvalue = _six.container_abcs.Set.__name__, nn.__name__",
            ("Set", "torch.nn"),
        ),
        (
            '"""Text."""\nfrom __future__ import division\n'
            "import collections\nvalue = __doc__, isinstance({}, collections.Mapping)",
            ("Text.", True),
        ),
        (
            "from collections import (OrderedDict,\n  Iterable as I)\nvalue = isinstance(OrderedDict(), I)",
            True,
        ),
        ("if 1: from collections import Sized, deque\nvalue = isinstance(deque(), Sized)", True),
        (
            "import numpy as np\nvalue = 'é', np.zeros(1, np.float).dtype.name, np.int('3'), -np.Inf < 0",
            ("é", "float64", 3, True),
        ),
        ("import numpy\ndef f(int): return numpy.int(int)\nvalue = f('4')", 4),
        (
            "import fractions\nvalue = [fractions.gcd(*two) for two in [(12, 18), (-12, 18), (12, -18), (-4, 0)]]",
            [6, 6, -6, -4],
        ),
        ("import fractions\ndef f(math): return fractions.gcd(math, 18)\nvalue = f(12)", 6),
        ("import torch._six\nbytes = 4\nvalue = isinstance(b'', torch._six.string_classes)", True),
        ("def f():\n    from numpy import int\n    return int('4')\nvalue = f()", 4),
    ],
)
def test_fails_before_and_is_right_after(mend, tmp_path, source, value):
    if "torch" in source:
        pytest.importorskip("torch")
    if "numpy" in source:
        pytest.importorskip("numpy", minversion="2")
    with pytest.raises((ImportError, AttributeError)):
        runpy.run_path(write_files(tmp_path, {"a.py": source}) / "a.py")

    mending = mend({"a.py": source})

    assert runpy.run_path(mend.folder / "a.py")["value"] == value and not mending.remaining


def test_pkg_resources_gives_way_where_only_a_version_is_read(mend, monkeypatch):
    monkeypatch.setitem(sys.modules, "pkg_resources", None)
    source = "import pkg_resources\nvalue = pkg_resources.get_distribution('pytest').version\n"

    mend({"a.py": source})

    assert runpy.run_path(mend.folder / "a.py")["value"] == metadata.version("pytest")
    assert not mend({"a.py": source}, setuptools=(80,)).files
    assert not mend({"a.py": source.replace("'pytest'", "'pytest>=1'")}).files
    other = mend({"a.py": source.replace(".version", ".location")})
    assert not other.files and [each.name for each in other.remaining] == ["pkg_resources"]


@pytest.mark.parametrize(
    "source",
    [
        "import numpy as np\n# np.int\nx = 'np.int', np.int32, np.bool, other.np.int",
        "import numpy as np\nnp.int = int\nx = np.int",
        "import numpy as np\ndef f(np): return np.int",
        "from . import collections\nx = collections.Iterable",
        "try:\n    from collections.abc import Iterable\nexcept ImportError:\n    from collections import Iterable",
        "try:\n    from torch._six import inf\nexcept ImportError:\n    from torch import inf",
        "import torch\nif torch.__version__ < '1.8':\n    from torch._six import container_abcs",
        "import numpy as np\nwith suppress(AttributeError):\n    x = np.int",
        "import numpy as np\nprint 'two', np.int",
    ],
)
def test_left_alone(mend, source):
    mending = mend({"a.py": source})

    assert not mending.files and not mending.remaining


def test_cython_keeps_pythons_numbers_and_takes_no_narrower_type(mend):
    head = "cimport numpy as np\n"
    kept = "cdef np.float[:] a = <np.float>b\n"

    mending = mend({"a.pyx": f"{head}{kept}def f(np.int n): return isinstance(n, np.int), np.float(n)\n"})

    assert (
        mending.files["a.pyx"].decode()
        == f"{head}{kept}def f(object n): return isinstance(n, int), float(n)\n"
    )


def test_older_releases_need_nothing(mend):
    source = "import collections, numpy\nfrom torch._six import inf\nx = numpy.int, collections.Set"

    assert not mend({"a.py": source}, torch=(1, 13), numpy=(1, 23), python=(3, 9)).files


def test_old_autograd_functions_are_reported(mend):
    source = """
        from torch.autograd import Function
        class Old(Function):
            def __init__(self, n): self.n = n
            def forward(self, x): return x
        class New(Function):
            @staticmethod
            def forward(ctx, x): return x
    """

    (found,) = mend({"a.py": source}).remaining

    assert (found.name, found.line, found.at_most) == ("Old", 2, (("torch", (1, 4)),))


def test_a_build_script_gets_the_setuptools_that_it_needs(mend):
    files = {"setup.py": "from pkg_resources import parse_version\n"}

    assert mend(files).build_requirements == ("setuptools<81",) and not mend(files).files
    assert mend(files, setuptools=(75,)).build_requirements == ()
    assert mend({"setup.py": '"""\nimport pkg_resources\n"""'}).build_requirements == ()

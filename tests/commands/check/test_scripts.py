"""Which files a build script compiles. old.cpp compiles with no torch since 1.11."""

import os
import textwrap

import pytest
from support import snapshot

HEAD = """
import os, sys, glob, subprocess, torch
from pathlib import Path
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension, CUDA_HOME
sources, flags, options = ["src/new.cpp"], [], {}
"""
TAIL = (
    '\nsetup(name="demo", ext_modules=[CppExtension("demo", sources, extra_compile_args=flags)], **options)\n'
)
FILES = {
    "src/new.cpp": "#ifdef LEGACY\n#include <THC/THC.h>\n#endif\n",
    "src/old.cpp": "#include <THC/THC.h>\n",
    "helpers.py": "def more():\n    return ['src/old.cpp']\n",
}
ADD = "sources.append('src/old.cpp')"
COMMAND = """
class Build(BuildExtension):
  def run(self):
    {}
options['cmdclass'] = {{'build_ext': Build.with_options(a=1)}}
"""

CASES = {
    "not named": ("", "clean"),
    "glob": ("sources = glob.glob(os.path.join(os.path.dirname(__file__), 'src', '*.cpp'))", "blocking"),
    "pathlib": ("sources = [str(p) for p in Path(__file__).resolve().parent.rglob('*.cpp')]", "blocking"),
    "walk": ("sources = [f'{d}/{n}' for d, _, names in os.walk('src') for n in names]", "blocking"),
    "curdir": ("sources = glob.glob(os.path.join(os.path.dirname(os.path.curdir), 'src/*.cpp'))", "blocking"),
    "fnmatch": ("import fnmatch\nsources = fnmatch.filter(glob.glob('src/*'), '*old*')", "blocking"),
    "fnmatch leaves out": ("import fnmatch\nsources = fnmatch.filter(glob.glob('src/*'), '*new*')", "clean"),
    "cwd": ("sources = [str(p) for p in (Path.cwd() / 'src').glob('*.cpp')]", "blocking"),
    "scandir": ("sources = [e.path for e in os.scandir('src') if e.is_file()]", "blocking"),
    "scandir leaves out": (
        "with os.scandir('src') as found:\n  sources = [e.path for e in found if e.is_dir() or 'new' in e.name]",
        "clean",
    ),
    "inspect": (
        "import inspect\nsources = [os.path.dirname(inspect.getfile(inspect.currentframe())) + '/src/old.cpp']",
        "blocking",
    ),
    "frame": (
        "import inspect\nhere = inspect.getframeinfo(inspect.currentframe()).filename\n"
        "sources = [str(Path(here).parent / 'src/old.cpp')]",
        "blocking",
    ),
    "partial": (
        "from functools import partial\nsources = [partial(os.path.join, 'src')('old.cpp')]",
        "blocking",
    ),
    "chain": (
        "from itertools import chain\nsources = list(chain.from_iterable(glob.glob(p) for p in ['src/*.cpp']))",
        "blocking",
    ),
    "chain of a doubt": (
        "import itertools\nsources = list(itertools.chain(sources, ['src/old.cpp'] if os.cpu_count() else []))",
        "warnings",
    ),
    "reduce": (
        "import functools, operator\nsources = functools.reduce(operator.add, [sources, ['src/old.cpp']])",
        "blocking",
    ),
    "pruned walk": (
        "for d, below, names in os.walk('.'):\n  below[:] = []\n  sources += [f'{d}/{n}' for n in names]",
        "clean",
    ),
    "whole walk": ("for d, _, names in os.walk('./'):\n  sources += [f'{d}/{n}' for n in names]", "blocking"),
    "filtered": (
        "sources = [s for s in glob.glob('src/**/*.cpp', recursive=True) if 'old' not in s]",
        "clean",
    ),
    "removed": ("sources = glob.glob('src/*')\nsources.remove('src/old.cpp')", "clean"),
    "helper module": ("from helpers import more\nsources += more()", "blocking"),
    "old torch": (f"if tuple(map(int, torch.__version__.split('.')[:2])) < (1, 11): {ADD}", "clean"),
    "torch compares as a version": (f"if torch.__version__ < '2.10': {ADD}", "blocking"),
    "windows": (f"if sys.platform == 'win32' or os.name == 'nt': {ADD}", "clean"),
    "cuda": (f"if torch.cuda.is_available() and CUDA_HOME is not None: {ADD}", "blocking"),
    "nvcc": (
        f"if 'release 12.1' in subprocess.check_output([CUDA_HOME + '/bin/nvcc', '-V']).decode(): {ADD}",
        "blocking",
    ),
    "a header of torch": (f"if os.path.exists(torch.__path__[0] + '/include/THC/THC.h'): {ADD}", "clean"),
    "unknown condition": (f"import mystery\nif mystery.ask(): {ADD}", "warnings"),
    "perhaps removed": (
        "sources = glob.glob('src/*')\nif os.cpu_count() > 2: sources.remove('src/old.cpp')",
        "warnings",
    ),
    "early return": (f"def f():\n  if os.cpu_count() > 2: return\n  {ADD}\nf()", "warnings"),
    "early break": (f"for n in (1, 2):\n  if os.cpu_count() > n: break\n  {ADD}", "warnings"),
    "set after a break": (
        "s = 'src/new.cpp'\nfor n in (1,):\n  if os.cpu_count(): break\n  s = 'src/old.cpp'\nsources = [s]",
        "warnings",
    ),
    "global": (
        "def f():\n  global sources\n  sources = ['src/old.cpp']\nif os.cpu_count() > 2: f()",
        "warnings",
    ),
    "import that may fail": (f"try:\n  import mystery\n  {ADD}\nexcept ImportError:\n  pass", "warnings"),
    "import that cannot": (f"try:\n  import torch\n  {ADD}\nexcept ImportError:\n  pass", "blocking"),
    "macro": ("flags = ['-O2', '-D', 'LEGACY']", "blocking"),
    "macro in doubt": ("if os.cpu_count() > 2: flags.append('-DLEGACY=1')", "warnings"),
    "own command": (COMMAND.format("super().run()") + ADD, "blocking"),
    "command that forgives": (
        COMMAND.format("try: super().run()\n    except Exception: pass") + ADD,
        "warnings",
    ),
    "sources that are patched": (f"{ADD}\nos.system('sed -i s/THC/ATen/ src/old.cpp')", "warnings"),
    "absent source": ("sources.append('src/lost.cpp')", "blocking"),
    "generated source": ("open('src/made.cpp', 'w').write('')\nsources.append('src/made.cpp')", "clean"),
    "source of a generator": (
        "subprocess.run([sys.executable, 'gen.py'])\nsources.append('src/made.cpp')",
        "warnings",
    ),
    "absent input": (
        "subprocess.check_output(['git', 'describe'])\nopen('requirements.txt').read()",
        "blocking",
    ),
    "optional input": ("try: open('requirements.txt')\nexcept OSError: pass", "clean"),
    "refusal": (
        "assert int(torch.__version__[0]) * 10 + int(torch.__version__[2]) > 25, 'too old'",
        "blocking",
    ),
    "refusal in doubt": ("if os.cpu_count() > 2: raise RuntimeError", "clean"),
    "requirement": ("options['install_requires'] = ['torch>=2.6']", "blocking"),
    "low standard": ("flags = ['-std=c++14']", "handled"),
    "dropped architecture": ("flags = ['-gencode', 'arch=compute_35,code=sm_35']", "handled"),
    "python 2": ("print 'hello'", "warnings"),
    "endless loop": ("while True: pass", "clean"),
    "endless recursion": ("def f(): return f() + f()\nf()", "warnings"),
    "huge values": (
        "a = 'x' * 10**12\nb = [0] * 99999 * 99999\nc = '%9999999999d' % 1\nd = 'x'\nfor _ in range(99): d += d",
        "clean",
    ),
}


@pytest.fixture
def scripted(project):
    return lambda body, **files: project({"setup.py": HEAD + textwrap.dedent(body) + TAIL, **FILES, **files})


@pytest.mark.parametrize(("body", "severity"), CASES.values(), ids=CASES)
def test_only_what_is_surely_built_blocks(scripted, check, body, severity):
    assert check(scripted(body), "--no-mend").severity == severity


def test_switches_are_followed(scripted, check, monkeypatch):
    folder = scripted(f"if '--legacy' in sys.argv or os.getenv('DEMO_LEGACY', '0') == '1':\n    {ADD}")
    assert check(folder, "--no-mend").severity == "clean"
    assert check(folder, "--no-mend", "-C", "--build-option=--legacy").blocking[0]["code"] == "torch-too-new"
    assert "no switch --legcy" in check(folder, "--global-option=--legcy").blocking[0]["summary"]
    monkeypatch.setenv("DEMO_LEGACY", "1")
    assert check(folder, "--no-mend").severity == "blocking"


def test_nothing_of_the_project_runs(scripted, check, tmp_path):
    mark = tmp_path / "ran"
    body = f"""
        os.system("touch {mark}")
        subprocess.run(["touch", "{mark}"])
        Path("{mark}").write_text("")
        open("{mark}", "w").write("")
        exec("open('{mark}', 'w')")
        __import__("os").mkdir("{mark}")
        "".__class__.__base__.__subclasses__()
        os.remove("src/old.cpp")
        os.environ["DEMO_SET"] = "1"
    """
    folder = scripted(body)
    before = snapshot(folder)
    assert check(folder).json["files_read"] == 1
    assert not mark.exists() and snapshot(folder) == before and "DEMO_SET" not in os.environ


def test_an_absent_source_is_named_at_its_line(scripted, check):
    (cause,) = check(scripted("sources += [\n    'src/lost.cu',\n]")).blocking
    assert cause["code"] == "submodule-missing"
    assert cause["evidence"] == [{"file": "setup.py", "line": 7, "text": "'src/lost.cu',"}]


def test_a_script_that_refuses_a_torch_bounds_the_range(scripted, check):
    body = """
        from packaging.version import parse
        if parse(torch.__version__) < parse('2.6'):
            raise RuntimeError('need 2.6')
    """
    answer = check(scripted(body))
    assert [(cause["code"], cause["summary"]) for cause in answer.blocking] == [
        ("torch-too-old", "setup.py stops: need 2.6")
    ]
    assert answer.json["torch_range"][0]["from"] == "2.6"


def test_a_cuda_extension_needs_a_cuda_torch(project, check):
    answer = check(project({"src/a.cu": ""}), torch="2.4.1+cpu")
    assert [cause["code"] for cause in answer.blocking] == ["torch-without-gpu-support"]


def test_a_script_may_turn_to_the_cpu(scripted, check):
    folder = scripted("try: CUDAExtension('gpu', [])\nexcept OSError: pass")
    assert check(folder, torch="2.4.1+cpu").severity == "clean"


def test_an_empty_submodule_is_handled_and_only_if_needed(scripted, check):
    modules = {".gitmodules": '[submodule "maps"]\n\tpath = third_party/maps\n\turl = ../maps.git\n'}
    assert check(scripted("", **modules)).severity == "clean"
    folder = scripted(
        "flags = ['-Ithird_party/maps']", **modules, **{"src/new.cpp": '#include "fast/map.h"\n'}
    )
    (cause,) = check(folder).handled
    assert (
        cause["summary"] == "the submodule third_party/maps is empty, and the build needs fast/map.h from it"
    )
    assert check(folder, "--system", "windows").severity == "blocking"


def test_a_system_header_comes_with_its_package(scripted, check, target, tmp_path, monkeypatch):
    folder = scripted("", **{"src/new.cpp": "#include <embree4/rtcore_of_a_test.h>\n"})
    (cause,) = check(folder, "--python", target.folder, torch=None).handled
    assert "sudo apt install libembree-dev" in [
        command for fix in cause["fixes"] for command in fix["commands"]
    ]
    (tmp_path / "embree4").mkdir()
    (tmp_path / "embree4/rtcore_of_a_test.h").touch()
    monkeypatch.setenv("CPATH", str(tmp_path))
    assert check(folder, "--python", target.folder, torch=None).severity == "clean"


CMAKE = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "scikit_build_core.build"\n',
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.24...3.30)
        project(demo CXX)  # (no target here
        option(LEGACY "The old (THC) kernels" OFF)
        add_subdirectory(src)
    """,
    "src/CMakeLists.txt": """
        file(GLOB SOURCES n*.cpp)
        if(LEGACY AND NOT WIN32)
          list(APPEND SOURCES "${CMAKE_CURRENT_SOURCE_DIR}/old.cpp")
        endif()
        add_library(demo MODULE ${SOURCES})
    """,
}


def test_cmake_is_read_with_its_options(project, check):
    folder = project({**FILES, **CMAKE})
    plain = check(folder, "--no-mend")
    assert plain.severity == "clean" and plain.json["files_read"] == 1
    assert plain.json["needs"]["at_least"] == {"cmake": "3.24"}
    assert check(folder, "--no-mend", "-C", "cmake.define.LEGACY=ON").severity == "blocking"


def test_a_cmake_condition_that_is_unknown_only_warns(project, check):
    unknown = CMAKE["src/CMakeLists.txt"].replace("LEGACY AND", "Torch_FOUND AND")
    assert (
        check(project({**FILES, **CMAKE, "src/CMakeLists.txt": unknown}), "--no-mend").severity == "warnings"
    )

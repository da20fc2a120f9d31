"""Whether a project has GPU code. `check` and `install` must agree, and an uncertain answer counts as yes."""

import pytest
from support import write_files

from extsmith.project.reader import read_project

HEAD = """
import glob, os, subprocess, sys, torch
from setuptools import setup
from torch.utils import cpp_extension
sources, options = ["src/a.cpp"], {"cmdclass": {"build_ext": cpp_extension.BuildExtension}}
"""
TAIL = '\nsetup(name="demo", ext_modules=[cpp_extension.CppExtension("demo", sources)], **options)\n'
ADD_ALL = "sources = glob.glob('src/*')"


def needs_of(folder, body="", files=None):
    usual = {"setup.py": HEAD + body + TAIL, "src/a.cpp": "", "src/kernel.cu": "#include <cuda.h>\n"}
    needs = read_project(write_files(folder, usual | (files or {}))).needs
    return needs.gpu_code, needs.cuda_toolkit


def test_check_and_install_agree_that_an_unused_gpu_source_is_not_built(target, tmp_path):
    project = write_files(tmp_path / "p", {"setup.py": HEAD + TAIL, "src/a.cpp": "", "src/unused.cu": ""})

    checked = target.extsmith("check", project, "--json")
    planned = target.install(project, "--dry-run")

    assert checked.json["files_read"] == 1 and not checked.json["causes"]
    assert "building without" not in planned.stderr  # said when GPU code is left out


@pytest.mark.parametrize(
    "body",
    [
        "",
        "sources = glob.glob('src/*.cpp')",
        "if os.getenv('MORE'): sources.append('src/b.cpp')",
        "options['cmdclass']['build_ext'] = cpp_extension.BuildExtension.with_options(use_ninja=False)",
    ],
)
def test_a_gpu_source_that_no_build_compiles_does_not_count(tmp_path, body):
    assert needs_of(tmp_path, body) == (False, False)


@pytest.mark.parametrize(
    "body",
    [
        ADD_ALL,
        f"if os.getenv('WITH_GPU') == '1': {ADD_ALL}",
        f"if 'WITH_GPU' in os.environ: {ADD_ALL}",
        f"if '--gpu' in sys.argv: {ADD_ALL}",
        f"if torch.cuda.is_available(): {ADD_ALL}",
        f"if not torch.cuda.is_available(): {ADD_ALL}",
        f"if torch.version.hip: {ADD_ALL}",
        f"if torch.__version__ >= '2.5': {ADD_ALL}",
        f"if sys.version_info >= (3, 12): {ADD_ALL}",
        "import helpers; sources += helpers.more()",
        "import helpers; helpers.extend(sources)",
        "list.extend(sources, glob.glob('src/k*'))",
        "exec(open('more.py').read())",
        "subprocess.run(['sh', 'build.sh'])",
        "class Build(cpp_extension.BuildExtension): pass\noptions['cmdclass']['build_ext'] = Build",
        "options['libraries'] = [('kernels', {'sources': glob.glob('src/k*')})]",
        "options['package_data'] = {'demo': ['*.cu']}",
        "print 'not Python 3'",
    ],
)
def test_a_gpu_source_that_some_build_may_compile_counts(tmp_path, body):
    assert needs_of(tmp_path, body, {"more.py": ADD_ALL}) == (True, True)


@pytest.mark.parametrize(
    "files",
    [
        {"src/a.cpp": '#include "kernel.cu"\n'},
        {"demo/ops.py": "load('kernel', ['src/kernel.cu'])\n"},
        {"MANIFEST.in": "include src/*.cu\n"},
        {"setup.py": "from setuptools import setup\nsetup(name='compiled-at-first-use')\n"},
        {"setup.cfg": "[options]\ncmdclass =\n  build_py = tools.Build\n"},
        {"pyproject.toml": "[build-system]\nbuild-backend = 'mesonpy'\n"},
        {
            "pyproject.toml": "[build-system]\nbuild-backend = 'scikit_build_core.build'\n",
            "CMakeLists.txt": "aux_source_directory(src all)\nadd_library(demo src/a.cpp ${all})\n",
        },
    ],
)
def test_a_gpu_source_that_is_used_in_another_way_counts(tmp_path, files):
    assert needs_of(tmp_path, files=files) == (True, True)


@pytest.mark.parametrize(
    ("body", "source"),
    [("", "#include <cuda_runtime.h>\n"), ("", "#include <cublas_v2.h>\n"), ("libraries = ['cudart']", "")],
)
def test_host_code_that_uses_cuda_keeps_its_toolkit(tmp_path, body, source):
    assert needs_of(tmp_path, body, {"src/a.cpp": source}) == (False, True)


def test_a_gpu_source_in_a_vendored_folder_counts_if_it_is_compiled(tmp_path):
    script = HEAD + "sources += glob.glob('third_party/*.cu')" + TAIL
    project = write_files(tmp_path, {"setup.py": script, "src/a.cpp": "", "third_party/kernel.cu": ""})

    assert read_project(project).needs.gpu_code

import pytest

from extsmith.commands.setup.conda_file import read_conda_list, read_environment_file
from extsmith.model.errors import UsageError


@pytest.mark.parametrize(
    ("entry", "requirement"),
    [
        ("numpy", "numpy"),
        ("numpy=1.20", "numpy==1.20.*"),
        ("numpy = 1.20.3", "numpy==1.20.3"),
        ("numpy==1.20", "numpy==1.20"),
        ("numpy 1.20*", "numpy==1.20.*"),
        ("numpy >= 1.20, <2", "numpy>=1.20,<2"),
        ("numpy>=1.20,<=1.26", "numpy>=1.20,<=1.26"),
        ("numpy=1.19|1.20.1", "numpy==1.20.1"),
        ("numpy[version='>=1.20,<2']", "numpy>=1.20,<2"),
        ("pytorch::pytorch=1.12.1=py3.7_cuda11.6_cudnn8_0", "torch==1.12.1"),
        ("conda-forge/linux-64::PyTorch_Scatter 2.0.9 py39_0", "torch-scatter==2.0.9"),
        ("librosa=*", "librosa"),
    ],
)
def test_a_conda_package_becomes_a_requirement(entry, requirement):
    read = read_environment_file(f"name: x\ndependencies:\n  - {entry}\n", "environment.yml")
    assert read.requirements == [(requirement, 3)]


def test_python_programs_and_pip_lines_are_told_apart():
    text = """dependencies:
  - python=3.10
  - cudatoolkit=11.3
  - gxx_linux-64
  - _libgcc_mutex=0.1=main
  - snappy=1.1.9=h295c915_0
  - winshell  # [win]
  -
  - pip: [tqdm, -r more.txt]
"""
    read = read_environment_file(text, "environment.yml")
    assert (read.python, read.requirements) == ("==3.10.*", [])
    assert read.not_python == ["cudatoolkit", "gxx_linux-64", "_libgcc_mutex", "snappy"]
    assert list(read.pip_lines.values()) == ["tqdm", "-r more.txt"]


def test_the_output_of_conda_list_is_an_export():
    read = read_conda_list(
        "# platform: linux-64\ntqdm=4.64.0=py39_0\nzlib=1.2.12=h7f8727e_2\n", "requirements.txt"
    )
    assert read.requirements == [("tqdm==4.64.0", 2)]
    assert read.is_export


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dependencies:\n  - a\n - b\n", "line 3: not valid YAML"),
        ("- numpy\n", "line 1: expected a mapping with the key `dependencies`"),
        ("dependencies: numpy\n", "line 1: expected a list under `dependencies`"),
        ("dependencies:\n  - numpy: 1.2\n", "line 2: expected a package"),
        ("dependencies:\n  - numpy >>> 1\n", "line 2: 'numpy >>> 1' is not a conda package"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(text, message):
    with pytest.raises(UsageError, match=f"^environment.yml, {message}"):
        read_environment_file(text, "environment.yml")

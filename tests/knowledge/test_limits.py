"""Limits that were found by reading the tools' own files."""

import json

from support import write_files

from extsmith.cli.main import main
from extsmith.probe.cuda import host_limits

HEADER = """
#if __GNUC__ > 12

#error -- unsupported GNU version! gcc versions later than 12 are refused
#endif
#if (__clang_major__ >= 15) || (__clang_major__ < 3)
#error -- unsupported HOS clang version!
#endif
#if (__clang_major__ >= 17) || (__clang_major__ < 3)
#error -- unsupported clang version! clang version must be less than 16
#endif
"""


def test_a_toolkits_limit_is_its_condition_and_not_its_message():
    assert host_limits(HEADER) == (12, 16)
    assert host_limits("") == (None, None)


def test_find_package_torch_brings_its_own_oldest_cuda(tmp_path, capsys):
    script = "project(demo CXX CUDA)\nfind_package(Torch REQUIRED)\nadd_library(demo MODULE ops.cu)\n"
    backend = '[build-system]\nrequires = ["scikit-build-core"]\nbuild-backend = "scikit_build_core.build"\n'
    write_files(tmp_path, {"pyproject.toml": backend, "CMakeLists.txt": script, "ops.cu": "int one;\n"})

    main(["check", str(tmp_path), "--json", "--torch", "2.14.1+cu126"])

    assert json.loads(capsys.readouterr().out)["needs"]["at_least"] == {"cuda": "12.6"}

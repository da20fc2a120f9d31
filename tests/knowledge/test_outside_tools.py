"""What pip and nvcc take, where extsmith stands in for the one or in front of the other."""

import json
import subprocess
import sys
from dataclasses import asdict

import pytest
from support import write_files, write_program
from toolkits import debian_nvcc

from extsmith.compile.shim import WrapperSettings
from extsmith.fetch.specs import parse_spec


def test_every_hash_that_pip_checks_in_a_url_is_kept():
    assert parse_spec("https://a.example/ops-1.tar.gz#sha1=00").hashes == ("sha1:00",)


@pytest.mark.real
def test_an_nvcc_without_md_still_lists_headers(tmp_path):
    """nvcc 11.8 behind a script that refuses what 10.1 does."""
    refuse = 'case " $* " in *" -MD "*|*" -MF "*) exit 9;; esac'
    real = f'exec {debian_nvcc(tmp_path)}/bin/nvcc -allow-unsupported-compiler "$@"'
    shim = WrapperSettings(
        commands={"nvcc": [str(write_program(tmp_path / "nvcc", f"{refuse}\n{real}"))], "cxx": ["g++"]},
        shim_folders=[], standard=None, standard_everywhere=False, archs=["7.0", "7.5"], known_archs=[],
        host_flags=[], link_flags=[], fast=None, nvcc_takes_md=False,
    )  # fmt: skip
    kernel = '#include "own.h"\n__global__ void kernel() {}\n'
    write_files(tmp_path, {"kit.json": json.dumps({"shim": asdict(shim)}), "own.h": "", "k.cu": kernel})
    start = [sys.executable, "-c", "from extsmith.compile.shim import main; main()", "kit.json", "nvcc"]

    subprocess.run([*start, "-MD", "-MF", "k.d", "-c", "k.cu", "-o", "k.o"], cwd=tmp_path, check=True)

    listing = (tmp_path / "k.d").read_text()
    assert (tmp_path / "k.o").exists() and listing.startswith("k.o") and "own.h" in listing

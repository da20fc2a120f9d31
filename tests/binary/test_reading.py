"""The ELF reader against pyelftools, and against files that are damaged or are something else."""

import os
import random
import struct
import sys
import time
import zipfile

import pytest
from binary_support import (
    C10,
    IN_EVERY_TORCH,
    SUFFIX,
    TORCH_LIB,
    holding,
    in_process,
    library,
    module,
    unzip,
    wheel,
)
from elftools.elf.elffile import ELFFile
from gpu_code import bundle, compressed_bundle, container

from extsmith.binary.built_for import BuiltFor, build_tag, parse_wheel_name
from extsmith.binary.dynamic import DynamicElf
from extsmith.binary.loader import Loader
from extsmith.binary.reader import BinaryReader
from extsmith.binary.wheel import copy_with_build_tag, read_wheel, write_wheel
from extsmith.commands.inspect import probe_runtime
from extsmith.diagnose.binary import check_package
from extsmith.model.errors import UsageError
from extsmith.system.settings import load_settings


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    (folder / "nvidia").write_bytes(container("sm_80", "compute_80"))
    (folder / "amd").write_bytes(bundle("gfx90a") + compressed_bundle(bundle("gfx942"), 2, "zlib"))
    source = (
        module("_C", IN_EVERY_TORCH, "puts")
        + holding(".nv_fatbin", folder / "nvidia")
        + holding(".hip_fatbin", folder / "amd")
    )
    return library(folder / f"_C{SUFFIX}", source, *C10, "-s", "-Wl,-z,noseparate-code,-z,norelro")


@pytest.fixture
def reader():
    with Loader(probe_runtime(load_settings({"python": sys.executable}))) as loader:
        yield BinaryReader(loader)


def test_symbols_are_those_that_pyelftools_reads():
    with (TORCH_LIB / "libc10.so").open("rb") as file, DynamicElf(TORCH_LIB / "libc10.so") as elf:
        symbols = list(ELFFile(file).get_section_by_name(".dynsym").iter_symbols())[1:]
        undefined = {symbol.name for symbol in symbols if symbol["st_shndx"] == "SHN_UNDEF"}
        weak = {symbol.name for symbol in symbols if symbol["st_info"]["bind"] == "STB_WEAK"}
        defined = {symbol.name for symbol in symbols if symbol["st_info"]["bind"] != "STB_LOCAL"} - undefined

        assert {symbol.name for symbol in elf.imports} == undefined - weak
        assert len(defined) > 500 and all(elf.defines(name) for name in defined)
        assert not any(elf.defines(name) for name in (*undefined, *(f"{name}x_" for name in defined)))


def test_a_truncated_file_is_reported_as_cut_short(sample, reader, tmp_path):
    rng = random.Random(7)
    for whole in (sample, wheel(tmp_path / "whole", {f"sample/{sample.name}": sample})):
        data = whole.read_bytes()
        for length in (2, 4, 63, 64, len(data) - 1, *(rng.randrange(2, len(data)) for _ in range(100))):
            (tmp_path / whole.name).write_bytes(data[:length])
            with pytest.raises(UsageError, match="cut short") as raised:
                reader.read(str(tmp_path / whole.name))
            assert whole.name in str(raised.value)


def test_damage_gives_a_verdict_or_a_message_and_never_a_crash(sample, reader, tmp_path):
    rng, outcomes = random.Random(11), set()
    extremes = (b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x01")
    descriptors = len(os.listdir("/proc/self/fd"))
    for whole, rounds in ((sample, 500), (wheel(tmp_path / "whole", {f"sample/{sample.name}": sample}), 120)):
        for _ in range(rounds):
            data = bytearray(whole.read_bytes())
            for _ in range(rng.randint(1, 4)):
                patch, at = rng.choice([*extremes, rng.randbytes(2)]), rng.randrange(len(data) - 8)
                data[at : at + len(patch)] = patch
            (tmp_path / whole.name).write_bytes(data)
            try:
                outcomes.add(
                    check_package(
                        reader.read(str(tmp_path / whole.name)), reader.loader.machine, ["gfx90a"]
                    ).loads
                )
            except UsageError as error:
                assert whole.name in str(error)
                outcomes.add("refused")
    assert outcomes == {True, False, "refused"}
    assert len(os.listdir("/proc/self/fd")) == descriptors


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("ops.so", b"", "is empty"),
        ("ops.pyd", b"MZ\x90\0" + bytes(200), "Windows"),
        ("ops.so", b"\xcf\xfa\xed\xfe" + bytes(200), "macOS"),
        ("ops.so", b"\x7fELF\x01\x01" + bytes(10) + b"\3\0\x28\0" + bytes(200), "armv7l"),
        ("ops.a", b"!<arch>\n", "static library"),
        ("ops.so", b"\n<!DOCTYPE html>", "web page"),
        ("ops-1.0.tar.gz", b"\x1f\x8b\x08", "compressed archive"),
        ("notes.txt", "caf\xe9".encode("latin-1"), "not a shared library"),
        ("ops-1.0-py3-none-any.whl", b"<html>", "not a wheel"),
    ],
)
def test_a_foreign_file_is_named_for_what_it_is(reader, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        reader.read(str(tmp_path / name))


def test_other_things_that_are_not_libraries(sample, reader, tmp_path, capsys):
    os.mkfifo(tmp_path / "pipe.so")
    escaping = wheel(tmp_path, {"../outside.so": sample})
    with zipfile.ZipFile(tmp_path / "plain.whl", "w") as archive:
        archive.writestr("readme", "")
    refused = {
        tmp_path / "pipe.so": "not a regular file",
        escaping: "outside its folder",
        tmp_path / "plain.whl": "no metadata",
        tmp_path / "absent.so": "there is no file",
        "/bin/sh": "a program",
        "no-such-package": "is not installed",
    }
    for path, message in refused.items():
        with pytest.raises(UsageError, match=message):
            reader.read(str(path))
    assert in_process(capsys, "inspect", "/bin/sh", status=2)["causes"][0]["code"] == "bad-input"


def test_another_processor_is_a_cause(sample, reader, tmp_path):
    data = bytearray(sample.read_bytes())
    struct.pack_into("<H", data, 18, 243)
    (tmp_path / "ops.so").write_bytes(data)

    (cause,) = check_package(reader.read(str(tmp_path / "ops.so")), reader.loader.machine).causes

    assert cause.code == "platform-unsupported" and "riscv64" in cause.summary


@pytest.mark.parametrize(
    ("middle", "built_for"),
    [
        ("2.1.2+pt24cu121", BuiltFor(torch=(2, 4), variant="cuda", cuda=(12, 1))),
        ("2.1.1+pt113cpu", BuiltFor(torch=(1, 13), variant="cpu")),
        (
            "2.6.3+cu12torch2.4cxx11abiFALSE",
            BuiltFor(torch=(2, 4), variant="cuda", cuda=(12,), cxx11_abi=False),
        ),
        ("0.7.8+pt2.4.1cu118", BuiltFor(torch=(2, 4, 1), variant="cuda", cuda=(11, 8))),
        ("0.8.2+cu92", BuiltFor(variant="cuda", cuda=(9, 2))),
        ("1.0+g1a2b3c4", BuiltFor()),
        (
            "1.0-" + build_tag("torch2.10.0_cu130", True, ["sm_90a"], "1cu23"),
            BuiltFor(torch=(2, 10, 0), variant="cuda", cuda=(13, 0), cxx11_abi=True),
        ),
    ],
)
def test_torch_version_is_read_from_published_wheel_names(middle, built_for):
    assert parse_wheel_name(f"torch_cpu9-{middle}-cp311-cp311-linux_x86_64.whl") == built_for


def test_a_written_wheel_keeps_file_modes_and_is_reproducible(tmp_path, monkeypatch):
    unzip(wheel(tmp_path, {"sample/tool": "#!/bin/sh"}), tmp_path / "tree")
    (tmp_path / "tree/sample/tool").chmod(0o755)
    contents = []
    for now in (1e9, 2e9):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        write_wheel(tmp_path / "tree", "sample-1.0.dist-info", tmp_path / "plain.whl")
        copy_with_build_tag(read_wheel(tmp_path / "plain.whl"), "0_cpu", {}, tmp_path / "tagged.whl")
        contents.append((tmp_path / "tagged.whl").read_bytes())

    assert contents[0] == contents[1]
    with zipfile.ZipFile(tmp_path / "tagged.whl") as archive:
        assert archive.getinfo("sample/tool").external_attr >> 16 & 0o777 == 0o755

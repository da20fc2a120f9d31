"""CUDA 11 from a real HTTP server with NVIDIA's layout. Its nvcc only gives a version; test-real has a real one."""

import json
import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from support import write_files, write_program
from toolkits import ArchiveServer

from extsmith.model.environment import Compiler, Environment, Program, Python, Toolkit, Torch
from extsmith.model.errors import BlockedError, UsageError
from extsmith.probe.cuda import probe_toolkit
from extsmith.probe.discover import READY_FILE, ToolFinder
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.settings import Settings, load_settings
from extsmith.toolchain.archs import ANY_EXTENSION
from extsmith.toolchain.choose import Chooser
from extsmith.toolchain.cuda_libraries import libraries_wanted
from extsmith.toolchain.provision import NotOfferedError, Provisioner
from extsmith.toolchain.select import Selector

MACHINE = Environment(
    torch=Torch(version=(2, 1, 2), variant="cuda", cuda=(11, 8)),
    compilers=(Compiler(name="gcc", version=(11, 4), path=Path("/gcc/g++")),),
    tools=(Program(name="ninja", version=(1, 11), path=Path("/ninja")),),
)
FILES = {
    "cuda_nvcc": ["bin/nvcc", "nvvm/bin/cicc", "include/crt/host_config.h"],
    "cuda_cudart": ["include/cuda_runtime.h", "lib/libcudart.so.11.0", "lib/libcudart_static.a"],
    "cuda_cccl": ["include/thrust/sort.h"],
    "libcublas": ["include/cublas_v2.h", "lib/libcublas.so.11", "lib/libcublas_static.a"],
    "libcusparse": ["include/cusparse.h"],
    "nsight_systems": ["bin/nsys"],
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    parts = write_files(tmp_path / "parts", {name: name for names in FILES.values() for name in names})
    write_program(parts / "bin/nvcc", 'echo "Cuda compilation tools, release 11.8, V11.8.89"')
    with closing(ArchiveServer(tmp_path / "served")) as served:
        served.paths = {
            component: served.add(component, {name: parts / name for name in names})
            for component, names in FILES.items()
        }
        served.manifest = served.folder / "redistrib_11.8.0.json"
        served.cache = tmp_path / "cache"
        yield served


def provide(server, libraries=(), machine=MACHINE, progress=None, **options):
    settings = Settings(**{"cache_dir": server.cache, "cuda_mirror": server.url, "yes": True} | options)
    planned = Chooser(machine, ANY_EXTENSION, cuda_libraries=libraries).ranked()[0]
    with closing(Cache(server.cache)) as cache:
        return Provisioner(machine, settings, cache, progress or Progress(quiet=True)).provide(planned)


def kept(server):
    return [path for path in server.cache.glob("v1/*/*") if path.parent.name != "locks"]


def fetched(server):
    return [path.partition("/")[0] for path in server.requests]


def test_only_the_compiler_is_fetched_and_it_serves_offline_afterwards(server):
    progress = Progress(quiet=True)
    toolkit = provide(server, progress=progress).toolkit
    prefix = toolkit.bin_dir.parent

    assert (toolkit.version, toolkit.problem) == ((11, 8, 89), None)
    assert fetched(server) == ["redistrib_11.8.0.json", "cuda_nvcc", "cuda_cudart", "cuda_cccl"]
    assert "licence CUDA Toolkit" in progress.notes[0]
    assert (prefix / "lib64/libcudart_static.a").exists() and (prefix / "licences/cuda_nvcc").exists()
    assert kept(server) == [prefix]
    recorded = json.loads((prefix / READY_FILE).read_text())["packages"]
    assert all(each["sha256"] in server.manifest.read_text() for each in recorded) and len(recorded) == 3

    server.requests.clear()
    found = [
        each for each in ToolFinder(Python(), Cache(server.cache)).toolkits() if each.origin == "extsmith"
    ]
    later = replace(MACHINE, toolkits=tuple(map(probe_toolkit, found)))
    assert provide(server, machine=later, offline=True, cuda_mirror=None).toolkit.bin_dir == toolkit.bin_dir
    assert not server.requests


def test_a_library_is_fetched_when_first_needed_without_its_static_form(server):
    provide(server)
    server.requests.clear()
    progress = Progress(quiet=True)

    (folder,) = provide(server, ("libcublas", "libcurand"), progress=progress).cuda_libraries

    assert fetched(server) == ["redistrib_11.8.0.json", "libcublas"]
    assert [path.name for path in (folder / "lib").iterdir()] == ["libcublas.so.11"]
    assert "without cuRAND" in progress.warnings[0] and "lists no libcurand" in progress.warnings[0]


def test_libraries_follow_the_includes_through_torchs_headers(tmp_path):
    headers = {
        "torch/include/ATen/cuda/CUDAContext.h": "#include <ATen/cuda/Light.h>",
        "torch/include/ATen/cuda/Light.h": "#include <cusparse.h>\n# include <cublas_v2.h>",
        "torch/include/c10/cuda/CUDAStream.h": "#include <cuda_runtime_api.h>",
        "nvidia/cublas_v2.h": "",
    }
    torch = replace(MACHINE.torch, root=write_files(tmp_path, headers) / "torch")
    with_wheels = replace(torch, cuda_include_dirs=(tmp_path / "nvidia",))
    light = replace(ANY_EXTENSION, includes=frozenset(["torch/extension.h", "c10/cuda/CUDAStream.h"]))
    context = replace(ANY_EXTENSION, includes=frozenset(["ATen/cuda/CUDAContext.h", "curand_kernel.h"]))

    assert libraries_wanted(light, torch) == ()
    assert libraries_wanted(context, torch) == ("libcublas", "libcusparse", "libcurand")
    assert libraries_wanted(context, with_wheels) == ("libcusparse", "libcurand")
    assert libraries_wanted(ANY_EXTENSION, torch) == ("libcublas", "libcusparse", "libcusolver")
    assert "libcufft" in libraries_wanted(replace(light, build_tools=frozenset(["cmake"])), torch)


def test_offline_a_set_that_is_all_here_beats_the_one_that_cuda_home_names(tmp_path):
    named = Toolkit(version=(11, 1), path=Path("/old/nvcc"), origin="CUDA_HOME")  # for gcc 10 at most
    machine = replace(MACHINE, toolkits=(named, Toolkit(version=(11, 8), path=Path("/new/nvcc"))))

    def chosen(**options):
        selector = Selector(
            machine, Settings(cache_dir=tmp_path, **options), Cache(tmp_path), Progress(quiet=True)
        )
        return [str(program) for program in selector.preview(ANY_EXTENSION).programs[:2]]

    assert chosen() == ["gcc 10", "nvcc 11.1"]
    assert chosen(offline=True) == ["gcc 11.4", "nvcc 11.8"]


def other_bytes(server):
    with (server.folder / server.paths["cuda_cudart"]).open("ab") as file:
        file.write(b"\0\0\0\0")


def cut_off(server):
    server.cut_off.add(server.paths["cuda_cudart"])


def a_login_page(server):
    server.manifest.write_text("<html>Sign in</html>")


def a_path_off_the_mirror(server):
    server.manifest.write_text(server.manifest.read_text().replace('"cuda_cudart/', '"../cuda_cudart/'))


def a_file_outside_the_folder(server):
    server.add("cuda_cudart", {"../../escaped": server.manifest})


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (other_bytes, "does not have the SHA-256"),
        (cut_off, "cannot download"),
        (a_login_page, "is not a manifest"),
        (a_path_off_the_mirror, "no usable path"),
        (a_file_outside_the_folder, "cannot be unpacked"),
    ],
)
def test_a_bad_download_leaves_nothing_behind(server, damage, words):
    damage(server)

    with pytest.raises(BlockedError, match=words) as refusal:
        provide(server)

    assert refusal.value.causes[0].code == "network-failure"
    assert kept(server) == []


def test_a_download_that_was_cut_off_works_the_next_time(server):
    cut_off(server)
    with pytest.raises(BlockedError):
        provide(server)
    server.cut_off.clear()

    assert provide(server).toolkit.version == (11, 8, 89)


def test_a_folder_serves_as_a_mirror_offline_and_is_left_whole(server):
    before = sorted(server.folder.rglob("*"))

    assert provide(server, cuda_mirror=str(server.folder), offline=True).toolkit.version == (11, 8, 89)
    assert sorted(server.folder.rglob("*")) == before and not server.requests


def test_offline_nothing_is_asked_for(server):
    with pytest.raises(BlockedError, match=r"nvcc 11\.8, which cannot be downloaded offline"):
        provide(server, offline=True)
    assert not server.requests


def test_a_release_that_the_mirror_lacks_gives_way_to_the_next(server):
    for_11_7 = replace(MACHINE, torch=replace(MACHINE.torch, cuda=(11, 7)))
    with pytest.raises(NotOfferedError, match=r"has no redistrib_11\.7\.1\.json"):
        provide(server, machine=for_11_7)

    server.manifest.unlink()
    only_11 = replace(ANY_EXTENSION, at_least=(("gcc", (11,)),))  # so that conda-forge is not asked for a gcc
    settings = Settings(cache_dir=server.cache, cuda_mirror=server.url)
    with closing(Cache(server.cache)) as cache, pytest.raises(BlockedError) as refusal:
        Selector(for_11_7, settings, cache, Progress(quiet=True)).select(only_11)
    assert refusal.value.causes[0].code == "cuda-toolkit-missing"
    assert [name[10:14] for name in server.requests[1:]] == ["11.7", "11.6", "11.8"]


def test_a_mirror_that_breaks_off_is_tried_once_and_then_an_installed_nvcc(server, monkeypatch):
    server.cut_off.add(server.manifest.name)
    machine = replace(MACHINE, toolkits=(Toolkit(version=(11, 1), path=Path("/old/nvcc")),))
    asked = []

    def solve(self, download):
        asked.append(download.label)
        raise NotOfferedError(download.label)

    monkeypatch.setattr(Provisioner, "_solve", solve)
    settings = Settings(cache_dir=server.cache, cuda_mirror=server.url)
    with closing(Cache(server.cache)) as cache, pytest.raises(BlockedError, match="cannot download http"):
        Selector(machine, settings, cache, Progress(quiet=True)).select(ANY_EXTENSION)

    assert asked[0] == "gcc 10" and set(server.requests) == {server.manifest.name}


def test_the_mirror_setting(tmp_path, monkeypatch):
    write_files(tmp_path, {"pyproject.toml": '[tool.extsmith]\ncuda-mirror = "redist"', "below/x": ""})
    monkeypatch.chdir(tmp_path / "below")
    monkeypatch.delenv("EXTSMITH_CUDA_MIRROR", raising=False)
    assert load_settings({}).cuda_mirror == str(tmp_path / "redist")

    monkeypatch.setenv("EXTSMITH_CUDA_MIRROR", "ftp://me:secret@mirror.example")
    with pytest.raises(UsageError, match="EXTSMITH_CUDA_MIRROR: 'ftp://mirror"):
        load_settings({})

"""Real releases, built by pip and by extsmith, must give the same wheel and the same values.

They are built for the tests' own torch: with CUDA if it has it, and called on the GPU if there is one.
"""

import hashlib
import io
import json
import os
import re
import shutil
import site
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from packaging.utils import parse_wheel_filename
from support import Target, extsmith

pytestmark = pytest.mark.real

CALLS = Path(__file__).with_name("differential_calls.py")
TAG_NAMESPACES = ("_ZSt", "_ZN4cuda3std", "_ZN6thrust")


@dataclass(frozen=True)
class Release:
    spec: str
    calls: str  # a function in differential_calls.py
    requires: tuple = ()  # to build and import it, beside torch
    builds_for: tuple = ("cpu", "cuda")
    runs_on: tuple = ("cpu", "cuda")
    asks_for_gpu: bool = False  # where there is none, extsmith builds its CUDA code and pip cannot
    prebuilt_inlines: bool = False  # compile torch's inline functions first, as a cache that is in use has


# pip builds a project's extensions one after another, so those with many are built for the CPU alone.
# The slowest come first.
RELEASES = [
    Release("torch-scatter==2.1.2", "scatter_and_segment", builds_for=("cpu",), runs_on=("cpu",)),
    Release("torch-scatter==1.4.0", "scatter", ("pytest-runner",)),
    Release("torch-spline-conv==1.2.2", "spline", builds_for=("cpu",), runs_on=("cpu",)),
    Release("torchsort==0.1.10", "torchsort"),
    Release("cornerpool==0.0.2", "corner_pool", builds_for=("cpu",), prebuilt_inlines=True),
    Release("torch-discounted-cumsum==1.1.0", "discounted_cumsum", prebuilt_inlines=True),
    Release("chamferdist==1.0.3", "chamfer"),
    Release("torchlpc==0.7.2", "lpc", ("numba",), asks_for_gpu=True),
    Release("inplace-abn==1.1.0", "inplace_abn", ("setuptools-scm",), prebuilt_inlines=True),
    Release("torch-linear-assignment==0.0.6", "linear_assignment", ("scipy",)),
    Release("spatial-correlation-sampler==0.5.0", "correlation", builds_for=("cuda",)),
    Release("diso==0.1.4", "iso_surface", builds_for=("cuda",), runs_on=("cuda",)),
    Release(
        "warp-rnnt==0.7.0",
        "warp_rnnt",
        ("pybind11", "setuptools<82"),  # it imports pkg_resources
        builds_for=("cuda",),
        runs_on=("cuda",),
        asks_for_gpu=True,
    ),
]
AUDITED = ("torch-spline-conv", "torchsort", "torch-discounted-cumsum", "chamferdist", "inplace-abn")


def name_of(release):
    return release.spec.partition("==")[0]


def run(*command, **variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout[-4000:]}{done.stderr[-8000:]}"
    return done


def without_nvcc(folder, substitute):
    """A folder of PATH, or one with links to all its programs but nvcc."""
    if not Path(folder, "nvcc").exists():
        return folder
    substitute.mkdir()
    for program in Path(folder).iterdir():
        if program.name != "nvcc":
            (substitute / program.name).symlink_to(program)
    return str(substitute)


def toolkit_folder():
    """torch takes the folder above nvcc's, which is wrong for a link or a script."""
    steps = run("nvcc", "--dryrun", "-E", "-x", "cu", os.devnull).stderr
    return os.path.realpath(re.search(r"^#\$ TOP=(.*)", steps, re.MULTILINE)[1])


@pytest.fixture
def devices(release, tmp_path, monkeypatch):
    """Where the release can be called. Sets the variables with which a user of pip would build it here."""
    import torch

    has_gpu = torch.cuda.is_available()
    with_cuda = bool(torch.version.cuda) and "cuda" in release.builds_for
    if not with_cuda and "cpu" not in release.builds_for:
        pytest.skip("it needs a CUDA build of torch")
    if with_cuda and not shutil.which("nvcc"):
        pytest.skip("pip needs nvcc to build it for this torch")
    if with_cuda and release.asks_for_gpu and not has_gpu:
        pytest.skip("pip needs a GPU to build it for this torch")

    path = [str(Path(sys.executable).parent), *os.get_exec_path()]  # the first has ninja
    if with_cuda:
        monkeypatch.setenv("CUDA_HOME", toolkit_folder())
    else:
        monkeypatch.setenv("FORCE_ONLY_CPU", "1")
        path = [without_nvcc(folder, tmp_path / f"bin{number}") for number, folder in enumerate(path)]
    if with_cuda and not has_gpu:
        monkeypatch.setenv("FORCE_CUDA", "1")
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    if release.prebuilt_inlines:
        monkeypatch.setenv("EXTSMITH_PREPARE", "1")
    monkeypatch.setenv("PATH", os.pathsep.join(path))
    monkeypatch.setenv("PIP_NO_BINARY", name_of(release))
    monkeypatch.setenv("EXTSMITH_CACHE_DIR", str(tmp_path / "cache"))
    return [device for device in release.runs_on if device == "cpu" or has_gpu]


@pytest.fixture
def target(release, devices, tmp_path):
    """An environment that sees the tests' own packages, and has the release's requirements."""
    target = Target(tmp_path / "target", packages=())
    lines = (f"import site; site.addsitedir({folder!r})\n" for folder in site.getsitepackages())
    (target.site / "tests.pth").write_text("".join(lines))
    if release.requires:
        run(target.python, "-m", "pip", "install", "--no-compile", *release.requires)
    return target


def build_with_pip(target, release, folder):
    options = ["--no-build-isolation", "--no-deps", "--no-cache-dir", "--wheel-dir", folder]
    run(target.python, "-m", "pip", "wheel", *options, release.spec, TORCH_NO_COMPILER_WRAPPER="1")
    (wheel,) = folder.glob("*.whl")
    return wheel


def build_with_extsmith(target, release, folder, *options):
    result = target.extsmith("build", "--json", "--yes", "--no-deps", "-o", folder, *options, release.spec)
    assert result.package["files_compiled"], "a finished wheel was reused"
    assert not result.package["mends"], "source that pip builds was changed"
    return result


def exported_symbols(library):
    """Every strong and unique definition, with its binding and type. Three kinds differ, and are left out.

    Weak symbols are inline functions and templates, with their type information. Which of them are emitted
    depends on inlining and on the headers' unused code, which the fast compile cuts. One that is needed and
    lost fails the load, and the audit compares their code.

    Tag constants such as cuda::std::in_place are empty objects. nvcc emits all that it sees, used or not.

    The standard library's table of digits belongs to an inline function, and comes and goes with it.
    """
    symbols = ELFFile(io.BytesIO(library)).get_section_by_name(".dynsym").iter_symbols()
    return {
        symbol.name: (symbol["st_info"]["bind"], symbol["st_info"]["type"])
        for symbol in symbols
        if symbol["st_shndx"] != "SHN_UNDEF"
        and symbol["st_info"]["bind"] != "STB_WEAK"
        and not re.fullmatch(r"_ZZNSt8__detail18__to_chars_10_impl\w+__digits", symbol.name)
        and not (symbol["st_size"] == 1 and symbol.name.startswith(TAG_NAMESPACES))
    }


def describe(wheel, target, release, devices):
    """All that must be the same, by name. extsmith adds its records, and a build tag that names the torch."""
    project, version, _, tags = parse_wheel_filename(wheel.name)
    facts = {"project": project, "version": str(version), "tags": sorted(map(str, tags))}
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(wheel.parent / "site")
        for member in archive.infolist():
            name, content = member.filename, archive.read(member)
            if re.search(r"\.dist-info/extsmith-[^/]+$", name):
                continue
            facts[f"{name}: executable"] = bool(member.external_attr >> 16 & 0o100)
            if content.startswith(b"\x7fELF"):
                symbols = exported_symbols(content)
                facts |= {f"{name}: exports {symbol}": kind for symbol, kind in symbols.items()}
            elif name.endswith(".dist-info/WHEEL"):
                facts[f"{name}: content"] = re.sub(rb"(?m)^Build: .*\n", b"", content).strip()
            elif not name.endswith(".dist-info/RECORD"):  # which has the libraries' digests
                facts[f"{name}: content"] = hashlib.sha256(content).hexdigest()
    printed = run(target.python, CALLS, release.calls, wheel.parent / "site", *devices).stdout
    values = json.loads(printed.splitlines()[-1])
    return facts | {f"value on {label}": value for label, value in values.items()}


def differences(expected, found):
    return [
        f"{name}: pip {expected.get(name, 'absent')!s:.200}, extsmith {found.get(name, 'absent')!s:.200}"
        for name in sorted(expected.keys() | found.keys())
        if expected.get(name) != found.get(name)
    ]


def stored_objects():
    """The large files of the object cache. The small ones are its bookkeeping."""
    files = Path(os.environ["EXTSMITH_CACHE_DIR"], "v1", "objects").rglob("*")
    return {file for file in files if file.is_file() and file.stat().st_size > 10_000}


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.spec)
def test_the_wheel_is_the_same_as_pips(release, target, devices, tmp_path):
    with ThreadPoolExecutor() as pool:
        by_pip = pool.submit(build_with_pip, target, release, tmp_path / "pip")
        cold = build_with_extsmith(target, release, tmp_path / "cold")
        objects = stored_objects()
        extsmith("cache", "clear", "--only", "wheels")
        cached = build_with_extsmith(target, release, tmp_path / "cached")
        wheels = [by_pip.result(), Path(cold.package["wheel"]), Path(cached.package["wheel"])]
        expected, *found = pool.map(lambda wheel: describe(wheel, target, release, devices), wheels)

    assert any(": exports " in name for name in expected)
    lines = [
        f"{build} build: {line}"
        for build, facts in zip(("cold", "cached"), found, strict=True)
        for line in differences(expected, facts)
    ]
    assert not lines, "\n".join(lines)
    assert objects and stored_objects() == objects, "the second build did not come from the object cache"


@pytest.mark.parametrize(
    "release", [release for release in RELEASES if name_of(release) in AUDITED], ids=name_of
)
def test_the_audit_passes(release, target, tmp_path):
    result = build_with_extsmith(target, release, tmp_path / "wheels", "--audit")

    audits = [note for note in result.json["notes"] if note.startswith("audit: ")]
    assert audits and all("match" in note for note in audits), audits

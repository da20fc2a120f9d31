"""Compares cuda.toml with every CUDA toolkit that can be installed, and prints a row for a new release."""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from comparison import Comparison, report
from index_sources import cache_folder, conda_packages, unpack_conda, unpack_wheel, wheel_for, wheels

from extsmith.knowledge import versions
from extsmith.knowledge.files import table
from extsmith.model.arch import Arch
from extsmith.model.version import Version, dotted, version
from extsmith.probe.cuda import host_limits

# crt/host_config.h moved to a package of its own: on conda-forge in 12.2, among the wheels in 13.0.
_WHEELS_WITH_HEADER = ("nvidia-cuda-nvcc-cu11", "nvidia-cuda-nvcc-cu12", "nvidia-cuda-crt")
_CONDA_WITH_HEADER = {"cuda-nvcc-dev_linux-64": (12, 1), "cuda-crt-dev_linux-64": (99,)}  # until
# Before 13.0 a wheel holds ptxas, but no nvcc.
_WHEELS_WITH_PROGRAMS = ("nvidia-cuda-nvcc-cu11", "nvidia-cuda-nvcc-cu12", "nvidia-cuda-nvcc")
_POSES = {
    "gcc": {n: f"__GNUC__={n}" for n in range(5, 40)},
    "clang": {n: f"__GNUC__=4 __clang__=1 __clang_major__={n} __clang_minor__=0" for n in range(4, 40)},
    "msvc": {n: f"_WIN32=1 _MSC_VER={n}" for n in range(1900, 2000)},
}


@dataclass(frozen=True)
class Package:
    name: str
    version: Version
    folder: Path = field(compare=False)

    def find(self, path: str) -> Path | None:
        return next(self.folder.rglob(path), None)

    def __str__(self) -> str:
        return f"{self.name} {dotted(self.version)}"


def _wheels(project: str, folder: Path, pattern: str, *, last_updates: bool = False) -> Iterator[Package]:
    links = {release.release: link for release, each in wheels(project).items() if (link := wheel_for(each))}
    for release, link in links.items():
        if not last_updates or release == max(other for other in links if other[:2] == release[:2]):
            unpack_wheel(link, folder, pattern)
            yield Package(project, release, folder / link.filename)


def with_header(folder: Path) -> Iterator[Package]:
    """Every update, since NVIDIA may change a limit within a release."""
    for project in _WHEELS_WITH_HEADER:
        yield from _wheels(project, folder / "headers", r"crt/host_config\.h$")
    for name, until in _CONDA_WITH_HEADER.items():
        records = {version(str(record.version)): record for record in conda_packages(name, folder)}
        for release, record in records.items():
            if release[:2] <= until:
                yield Package(name, release, unpack_conda(record, folder))


def with_programs(folder: Path) -> Iterator[Package]:
    """The last update of each release."""
    without_nvcc = set()
    for project in _WHEELS_WITH_PROGRAMS:
        for package in _wheels(project, folder / "programs", r"/bin/(nvcc|ptxas)$", last_updates=True):
            without_nvcc |= set() if package.find("bin/nvcc") else {package.version[:2]}
            yield package
    records = {
        version(str(record.version))[:2]: record for record in conda_packages("cuda-nvcc-tools", folder)
    }
    for release, record in records.items():
        if release in without_nvcc:
            yield Package("cuda-nvcc-tools", version(str(record.version)), unpack_conda(record, folder))


def accepted_compilers(header: Path) -> dict[str, list[int]]:
    """Asks the preprocessor which versions get past the header's #error lines, by defining each one's macros."""
    lines = []
    for family, poses in _POSES.items():
        for number, pose in poses.items():
            macros = dict(macro.split("=") for macro in f"{pose} __CUDACC__=1 __x86_64__=1".split())
            lines += [f"#define {name} {value}" for name, value in macros.items()]
            lines += [f"#error posing as {family} {number}", f'#include "{header}"']
            lines += [f"#undef {name}" for name in (*macros, "__HOST_CONFIG_H__")]
    command = ["cpp", "-undef", "-nostdinc", "-M", "-MG", "-fno-diagnostics-show-caret", "-"]
    said = subprocess.run(command, input="\n".join(lines), text=True, capture_output=True).stderr
    accepted: dict[str, list[int]] = {family: [] for family in _POSES}
    for part in said.split("#error posing as ")[1:]:
        family, number = part.split()[:2]
        accepted[family] += [] if "#error" in part else [int(number)]
    return accepted


def _said(program: Path, option: str) -> str:
    program.chmod(0o755)
    return subprocess.run([program, option], text=True, capture_output=True).stdout


def _gpu_names(ptxas: Path) -> str:
    return _said(ptxas, "--help").partition("\n--gpu-name")[2].partition("\n\n")[0].partition("Allowed")[2]


def _codes(text: str) -> str:
    return " ".join(sorted(set(re.findall(r"sm_(\d+)\b", text)), key=int))


def measured(package: Package) -> dict[str, object]:
    """What the package shows of its release's row, under the row's own keys."""
    found: dict[str, object] = {}
    if header := package.find("crt/host_config.h"):
        accepted = accepted_compilers(header)
        msvc = (divmod(end(accepted["msvc"]), 100) for end in (min, max))
        found |= {"gcc": max(accepted["gcc"]), "clang": max(accepted["clang"])}
        found["msvc"] = " ".join(map(dotted, msvc))
    if ptxas := package.find("bin/ptxas"):
        found["archs"] = _codes(_gpu_names(ptxas))
    if nvcc := package.find("bin/nvcc"):
        found["archs"] = _codes(_said(nvcc, "--list-gpu-code"))
        found["standard"] = max(map(int, re.findall(r"'c\+\+(\d\d)'", _said(nvcc, "--help"))))
    return found


def compare(package: Package, *, is_last_update: bool = True) -> Iterator[Comparison]:
    """A row describes the last update. Of an earlier one, it matters only that its own header is read right."""
    rows = (row for row in table("cuda")["release"] if version(row["version"]) == package.version[:2])
    row, real = next(rows, {}), measured(package)
    for key, value in real.items() if is_last_update else ():
        yield Comparison(f"{package}: {key}", row.get(key), value)
    if header := package.find("crt/host_config.h"):
        read = host_limits(header.read_text())
        yield Comparison(f"{package}: what is read from its header", read, (real["gcc"], real["clang"]))
    if row and (ptxas := package.find("bin/ptxas")):
        suffixed = (Arch.parse(code + suffix) for code in row["archs"].split() for suffix in "af")
        listed = {arch.code for arch in suffixed if arch and versions.has_suffix(package.version, arch)}
        yield Comparison(
            f"{package}: suffixes", listed, set(re.findall(r"sm_(\d+[af])\b", _gpu_names(ptxas)))
        )


def compare_all(found: list[Package]) -> list[Comparison]:
    last = {(package.name, package.version[:2]): package for package in found}.values()
    return [result for package in found for result in compare(package, is_last_update=package in last)]


def packages(folder: Path) -> list[Package]:
    return sorted([*with_header(folder), *with_programs(folder)], key=lambda package: package.version)


def main() -> int:
    found = packages(cache_folder(__doc__))
    status = report(compare_all(found))
    rows: dict[Version, dict[str, object]] = {}
    for package in found:
        if not versions.cuda_release(package.version):
            release = package.version[:2]
            rows.setdefault(release, {"version": dotted(release), "driver": "?"}).update(measured(package))
    for row in rows.values():
        cells = ", ".join(f"{key} = {value!r}" for key, value in row.items()).replace("'", '"')
        print(f"add to cuda.toml, with the driver from NVIDIA's release notes:\n  {{ {cells} }},")
    return status


if __name__ == "__main__":
    sys.exit(main())

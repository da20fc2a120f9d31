"""Compares torch.toml, and the libstdc++ versions in compilers.toml, with the real packages."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import unearth
from comparison import Comparison, report
from index_sources import cache_folder, conda_packages, unpack_conda, unpack_wheel, wheel_for
from index_torch import minor_releases

from extsmith.knowledge import versions
from extsmith.model.version import Version, dotted, version
from extsmith.probe.torch import read_torch

_READ = (
    r"^torch/(version\.py|utils/cpp_extension\.py|share/cmake/.*\.cmake"
    r"|(lib/)?include/(c10/util/C\+\+17\.h|ATen/ATen\.h|torch/csrc/api/include/torch/all\.h))$"
)


def _text(files: list[Path], *endings: str) -> str:
    return "".join(path.read_text() for path in files if path.as_posix().endswith(endings))


def _number(pattern: str, text: str) -> int | None:
    found = re.findall(pattern, text)
    return int(found[-1]) if found else None


def _needs(release: Version, files: list[Path]) -> Iterator[tuple[str, object, object]]:
    row = versions.torch_release(release)
    code = re.sub(r"(?m)^\s*(>>>|\.\.\.).*", "", _text(files, "cpp_extension.py"))
    yield "passed", row.passed_standard, _number(r"-std=c\+\+(\d\d)", code)
    guards = _text(files, ".h").replace("\\\n", "")
    if year := _number(r"__cplusplus < 20(\d\d)\d\dL\)*\n#error", guards):
        yield "standard", row.standard, year
    for family, macro, oldest in (
        ("gcc", "__GNUC__", row.oldest_gcc),
        ("clang", "__clang_major__", row.oldest_clang),
    ):
        # The table may ask for more than the guard: a compiler that has the standard.
        if guard := _number(rf"{macro} < (\d+)\n#error", guards):
            yield family, oldest, max(oldest, (guard,))
    refused = re.search(r"CUDA_VERSION VERSION_LESS ([\d.]+)\)\s+message\(FATAL", _text(files, "/cuda.cmake"))
    yield "cmake_cuda", versions.oldest_cuda_for_cmake(release), refused and version(refused[1])


def _published(
    release: Version, links: list[unearth.Link], files: list[Path]
) -> Iterator[tuple[str, object, object]]:
    wheels = versions.torch_wheels(release)
    linux = [link.filename for link in links if re.search("linux.*x86_64", link.filename)]
    yield "last patch", wheels and wheels.version, version(linux[0])
    tags = {(int(a), int(b)) for file in linux for a, b in re.findall(r"-cp(\d)(\d+)-", file)}
    yield "pythons", wheels and wheels.pythons, tuple(sorted(tags))
    # Later releases do not set the macro, and gcc's default is 1.
    abi = _number(r"_GLIBCXX_USE_CXX11_ABI=(\d)", _text(files, "TorchConfig.cmake")) != 0
    yield "abi", wheels and wheels.cxx11_abi, abi
    # What extsmith reads from an installed torch has to agree with its own table.
    row, torch = (
        versions.torch_release(release),
        read_torch(min(files, key=lambda p: len(p.parts)).parent, ()),
    )
    yield "default_cuda", wheels and wheels.default_cuda, torch.cuda and torch.cuda[:2]
    yield "the -std that is read", row.passed_standard, torch.passed_standard
    yield "the standard that is read", row.standard, torch.headers_standard or row.standard
    has_list = "supported_arches" in _text(files, "cpp_extension.py")
    yield "whether its architectures are read", bool(torch.known_archs), has_list


def of_torch(folder: Path) -> Iterator[Comparison]:
    for release, links in minor_releases().items():
        link = wheel_for(links)
        assert link
        files = unpack_wheel(link, folder / "torch", _READ)
        for what, listed, real in (*_needs(release, files), *_published(release, links, files)):
            yield Comparison(f"torch {dotted(release)}: {what}", listed, real)


def of_libstdcxx(folder: Path) -> Iterator[Comparison]:
    records = conda_packages("libstdcxx-ng", folder) + conda_packages("libstdcxx", folder)
    records.sort(key=lambda record: record.version)
    for major, record in {version(str(record.version))[0]: record for record in records}.items():
        library = (unpack_conda(record, folder) / "lib" / "libstdc++.so.6").read_bytes()
        real = max(version(tag.decode()) for tag in re.findall(rb"GLIBCXX_(3[.\d]+)\0", library))
        yield Comparison(f"gcc {major}: glibcxx", versions.glibcxx_of_gcc(major), real)


def main() -> int:
    folder = cache_folder(__doc__)
    return report([*of_torch(folder), *of_libstdcxx(folder)])


if __name__ == "__main__":
    sys.exit(main())

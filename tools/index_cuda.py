"""Regenerates cuda.index from NVIDIA's wheels, at the versions that each `cuda-toolkit` release pins."""

from __future__ import annotations

import re
from pathlib import Path

import unearth
from index_builder import Builder, Scanner
from index_sources import (
    Tree,
    below_folder,
    cache_folder,
    conda_packages,
    unpack_conda,
    wheel_files,
    wheel_for,
    wheels,
)
from index_tokens import Macro, tokenize
from packaging.requirements import Requirement
from packaging.version import Version as PackageVersion

from extsmith.knowledge.lifetimes import COMPONENT, MACROS
from extsmith.model.version import Version, dotted
from extsmith.model.version import version as parse_version

# By project name, without "nvidia-" and "-cu12". Where two ship a header, the later one is named.
_COMPONENTS = {
    "cuda-profiler-api": "profiler-api",
    "cuda-nvrtc": "nvrtc",
    "nvtx": "nvtx",
    "nvml-dev": "nvml",
    "nvptxcompiler": "nvptxcompiler",
    "nvjitlink": "nvjitlink",
    "nvjpeg": "nvjpeg",
    "npp": "npp",
    "cublas": "cublas",
    "cufft": "cufft",
    "curand": "curand",
    "cusolver": "cusolver",
    "cusparse": "cusparse",
    "cuda-cccl": "cccl",
    "cuda-runtime": "cudart",
    "cuda-nvcc": "nvcc",
    "cuda-crt": "crt",
}
# Many wheels leave out the headers that have no suffix, such as <cuda/atomic>. These packages have them.
_CONDA = {"cccl": "cuda-cccl_linux-64", "cudart": "cuda-cudart-dev_linux-64"}
_NAMES_UNREAD = frozenset({"npp"})  # tens of thousands, which extensions hardly use
# OpenCL's headers only moved to a package of their own.
_NOT_CUDA = re.compile(r"^CL/|\.(py|cmake|txt|in)$")
_LIBCXX = "cuda/std/detail/libcxx/include/"
_LIBCXX_SHARED = ("__", "support/atomic", "iosfwd", "cstdlib", "cstring")  # the wrapped headers include these
# libc++'s own definitions of these, which open plain std, lie beside those that nvcc uses.
_NAMESPACE_MACROS = {
    "_LIBCUDACXX_BEGIN_NAMESPACE_STD": "namespace cuda { namespace std { inline namespace abi {",
    "_LIBCUDACXX_END_NAMESPACE_STD": "} } }",
    "_LIBCUDACXX_BEGIN_NAMESPACE_STD_NOVERSION": "namespace cuda { namespace std {",
    "_LIBCUDACXX_END_NAMESPACE_STD_NOVERSION": "} }",
}
_INCLUDE_FOLDER = r"nvidia/\w+/include/(cccl/)?"

Toolkit = dict[str, unearth.Link]  # by component


def toolkits(folder: Path) -> dict[Version, Toolkit]:
    """The last update of each minor release, oldest first."""
    pins = {release.release[:2]: links[0] for release, links in wheels("cuda-toolkit").items()}
    found = {release: _pinned(link, folder) for release, link in pins.items()}
    return {(11, 7): _before(found[11, 8])} | found


def _pinned(metapackage: unearth.Link, folder: Path) -> Toolkit:
    (metadata,) = wheel_files(metapackage, folder).values()
    toolkit = {}
    for line in re.findall(r"^Requires-Dist: ([^;\n]+)", metadata.decode(), re.MULTILINE):
        requirement = Requirement(line)
        component = _COMPONENTS.get(re.sub(r"^nvidia-|-cu\d+$", "", requirement.name))
        if component and component not in toolkit:
            served = wheels(requirement.name)
            fitting = (wheel_for(served[release]) for release in requirement.specifier.filter(served))
            if link := next(filter(None, fitting), None):
                toolkit[component] = link
    return toolkit


def _before(cuda_11_8: Toolkit) -> Toolkit:
    """11.7 has wheels but no metapackage. A part with no wheel is taken to be the same as in 11.8."""
    toolkit = dict(cuda_11_8)
    for component, link in cuda_11_8.items():
        project, pinned = link.filename.split("-")[:2]
        limit = PackageVersion(pinned).release
        older = (wheel_for(links) for release, links in wheels(project).items() if release.release < limit)
        toolkit[component] = [link, *filter(None, older)][-1]
    return toolkit


def headers(link: unearth.Link, folder: Path) -> Tree:
    tree = below_folder(wheel_files(link, folder), _INCLUDE_FOLDER)
    return {path: text for path, text in tree.items() if not _NOT_CUDA.search(path)}


def _has_no_suffix(path: str) -> bool:
    return not Path(path).suffix


def _without_suffix(package: str, release: Version, folder: Path) -> Tree:
    """From this release, or else the nearest earlier one."""
    records = conda_packages(package, folder)
    earlier = [record for record in records if parse_version(str(record.version))[:2] <= release]
    root = unpack_conda(earlier[-1] if earlier else records[0], folder)
    files = (path for path in root.glob("targets/*/include/**/*") if path.is_file() and not path.suffix)
    tree = {path.relative_to(root).as_posix(): path.read_bytes() for path in files}
    return below_folder(tree, r"targets/[^/]+/include/(cccl/)?")


def _libcudacxx_macros(path: str) -> list[dict[str, Macro]]:
    return [{name: Macro(name, None, tuple(tokenize(body))) for name, body in _NAMESPACE_MACROS.items()}]


def _is_unused(path: str, paths: set[str]) -> bool:
    """libcu++ long shipped all of libc++, of which only what <cuda/std/...> wraps could be included."""
    inner = path.removeprefix(_LIBCXX)
    return inner != path and not inner.startswith(_LIBCXX_SHARED) and f"cuda/std/{inner}" not in paths


def _is_internal(scope: str, name: str) -> bool:
    if scope == MACROS:
        return name.startswith(("_CCCL", "_LIBCUDACXX", "_CUDA_", "__CUDA_STD", "_CUDA__"))
    return bool(scope) and name.startswith("_")


def main() -> None:
    folder = cache_folder(__doc__)
    scanner, builder = Scanner(_libcudacxx_macros), Builder()
    components: dict[str, str] = {}
    previous: Toolkit = {}
    for version, pinned in toolkits(folder).items():
        # A component that a release does not pin still exists in it.
        previous = toolkit = previous | pinned
        code: Tree = {}
        paths: set[str] = set()
        for component in filter(toolkit.__contains__, _COMPONENTS.values()):
            tree = headers(toolkit[component], folder)
            if component in _CONDA and not any(map(_has_no_suffix, tree)):
                tree |= _without_suffix(_CONDA[component], version, folder)
            components |= {COMPONENT + path: component for path in tree}
            paths.update(tree)
            code |= {} if component in _NAMES_UNREAD else tree
        release = scanner.scan({path: text for path, text in code.items() if not _is_unused(path, paths)})
        release.headers = paths
        builder.add(version, release)
        print(f"CUDA {dotted(version)}: {len(paths)} headers, {len(release.names)} names", flush=True)
    builder.forget(_is_internal)
    source = "NVIDIA's Linux wheels and conda-forge's packages. Written by tools/index_cuda.py."
    builder.write("cuda", source, components.items())


if __name__ == "__main__":
    main()

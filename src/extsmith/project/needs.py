"""Works out which tools a project's build may need, on any machine and with any options.

The setup.py interpreter decides where it is certain. Elsewhere, file names and words in the build scripts decide,
and they err towards needing a tool.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from extsmith.cxx.includes import include_lines
from extsmith.model.needs import Needs
from extsmith.model.version import version
from extsmith.project.pyproject import Pyproject
from extsmith.project.scripts import GPU_SUFFIXES, SOURCE_SUFFIXES, Scripts, files_below, text_of
from extsmith.project.tree import FolderTree

_COMPILED_SUFFIXES = (*SOURCE_SUFFIXES, ".pyx")
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc", ".ipp", ".tpp")
_MAX_BYTES_FOR_INCLUDES = 200 << 20
_TORCH_HEADERS = ("torch/", "ATen/", "c10/", "TH/", "THC/")
_TORCH_BUILD = re.compile(r"cpp_extension|find_package\s*\(\s*Torch\b", re.IGNORECASE)
_CUDA_BUILD = re.compile(
    r"CUDAExtension|\bnvcc\b|CUDA_HOME|(?i:(enable_language|find_package|project)\s*\([^)]*CUDA)"
)
_STANDARD = re.compile(r"(?:std[= ](?:c|gnu)\+\+|(?:CXX|CUDA)_STANDARD[ =\"]+|cxx_std_)(1[147]|2[03])\b")
_CMAKE_MINIMUM = re.compile(r"cmake_minimum_required\s*\(\s*VERSION\s+(\d[\d.]*\d)", re.IGNORECASE)
_GPU_SUFFIX = re.compile(r"\b(cu|hip)\b")
_GPU_SOURCE_PATH = re.compile(r"""/\w+\.cu["']""")
# In the name of a header or library of a GPU toolkit. A false match only selects a toolkit that is not used.
_GPU_LIBRARY = re.compile(
    r"cuda|\bl?(cu(?!rrent|stom)|nv|nccl|npp|hip|roc)|thrust|THC|gpu|(vector|driver|library)_(types|functions)",
    re.IGNORECASE,
)


def _cxx_files(top: Path) -> Iterable[Path]:
    files = files_below(top, re.compile(r"\.git"))
    return (file for file in files if file.suffix in (*_COMPILED_SUFFIXES, *_HEADER_SUFFIXES))


def _included_by(files: Iterable[Path]) -> frozenset[str] | None:
    """None if a file is unreadable, or there is too much to read."""
    found: set[str] = set()
    size = 0
    for file in filter(Path.is_file, files):
        size += file.stat().st_size
        if size > _MAX_BYTES_FOR_INCLUDES or not os.access(file, os.R_OK):
            return None
        found.update(line.header for line in include_lines(file.read_bytes(), anywhere=True))
    return frozenset(found)


def _includes_torch(file: Path) -> bool:
    return any(
        line.header.startswith(_TORCH_HEADERS)
        for line in include_lines(text_of(file).encode(), anywhere=True)
    )


def _gpu_needs(project: Path, top: Path, files: list[Path], scripts: str, settings: str) -> tuple[bool, bool]:
    """Whether the project has GPU code, and whether its build can use a GPU toolkit."""
    has_files = any(file.suffix in GPU_SUFFIXES for file in files)
    gpu_code = has_files or bool(_GPU_SOURCE_PATH.search(scripts))
    toolkit = gpu_code or bool(_CUDA_BUILD.search(scripts))
    # Where the files and the scripts agree, interpreting could not change the answer.
    if gpu_code == bool(_GPU_SUFFIX.search(scripts + settings)):
        return gpu_code, toolkit

    from extsmith.project.recipes import compiles_gpu_code  # slow to import

    is_compiled = compiles_gpu_code(FolderTree(top), "/".join(project.relative_to(top).parts))
    if is_compiled:
        return True, True
    if is_compiled is None or not gpu_code:
        return gpu_code, toolkit
    # setup.py compiles no GPU source, but Python code may do so at first use, and host code may include one.
    if any(_GPU_SUFFIX.search(text_of(file)) for file in files if file.suffix == ".py"):
        return True, True
    includes = _included_by(file for file in _cxx_files(top) if file.suffix not in GPU_SUFFIXES)
    if includes is None or any(name.endswith(GPU_SUFFIXES) for name in includes):
        return True, True
    return False, bool(_CUDA_BUILD.search(scripts) or any(map(_GPU_LIBRARY.search, (scripts, *includes))))


def read_needs(
    project: Path,
    top: Path,
    files: list[Path],
    scripts: Scripts,
    pyproject: Pyproject,
    *,
    with_includes: bool,
) -> Needs:
    sources = [file for file in files if file.suffix in _COMPILED_SUFFIXES]
    driver = f"{pyproject.backend}\n{scripts.python}"
    cmake = bool(scripts.cmake and re.search(r"cmake|scikit_build|skbuild", driver, re.IGNORECASE))
    make = bool(scripts.make and re.search(r"""["']g?make\b""", driver))
    used = "\n".join((scripts.python, scripts.cmake if cmake else "", scripts.make if make else ""))
    # These may ship GPU sources to be compiled at first use.
    settings = "\n".join((pyproject.text, text_of(project / "setup.cfg"), text_of(project / "MANIFEST.in")))
    gpu_code, cuda_toolkit = _gpu_needs(project, top, files, used, settings)
    minimums = _CMAKE_MINIMUM.findall(scripts.cmake)
    return Needs(
        compiles=bool(sources or "Extension(" in scripts.python or cmake),
        uses_torch=bool(_TORCH_BUILD.search(used)) or any(map(_includes_torch, sources)),
        cuda_toolkit=cuda_toolkit,
        gpu_code=gpu_code,
        # The lowest, since a higher one may apply only to another configuration.
        standard=min(map(int, _STANDARD.findall(used)), default=None),
        build_tools=frozenset(
            ["cmake"] * cmake + ["make"] * (make or (cmake and "scikit_build" not in pyproject.backend))
        ),
        includes=_included_by(_cxx_files(top)) if with_includes else None,
        at_least=(("cmake", version(minimums[0].partition("...")[0])),) if cmake and minimums else (),
    )

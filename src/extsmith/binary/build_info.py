"""Reads which torch ABI, CUDA, ROCm, Python and glibc a library was built against."""

from __future__ import annotations

import re

from extsmith.binary.demangle import string_abi
from extsmith.binary.dynamic import DynamicElf
from extsmith.binary.elf import BuiltLibrary, describe_library
from extsmith.binary.facts import Binary, TorchApi
from extsmith.binary.offload import find_pattern
from extsmith.model.version import Version, find_version

TORCH_LIBRARY = re.compile(r"lib(c10|torch|caffe2)(_(cpu|cuda|hip|xpu|python|gpu)(_cu|_cpp)?)?\.so(\.\d+)*")
TORCH_CPP_SYMBOL = re.compile(
    r"_Z(T[ISV]|GV|T[HW])?N?K?[RO]?(2at|3c10|4c10d|5torch|6caffe2)\d|THP[A-Z]|_Z\d+THP"
)
_PYBIND_CHECK = re.compile(rb"module was compiled for Python %s")


def torch_api(elf: DynamicElf) -> TorchApi | None:
    names = [symbol.name for symbol in elf.imports]
    if any(map(TORCH_CPP_SYMBOL.match, names)):
        return "C++"
    if any(name.startswith("aoti_torch_") for name in names):
        return "stable"
    return "linked" if any(map(TORCH_LIBRARY.fullmatch, elf.needed)) else None


def _runtime_version(library: BuiltLibrary, stem: str) -> Version | None:
    """The version in the runtime library's name. auditwheel and torchvision add a hash to the names of their copies."""
    found = (re.fullmatch(rf"{stem}(?:[-.][0-9a-f]+)?\.so\.([\d.]+)", name) for name in library.needed)
    version = next((find_version(match[1]) for match in found if match), None)
    return version and version[: 1 if version >= (11,) or stem != "libcudart" else 2]


def _newest_needed_version(elf: DynamicElf, prefix: str) -> Version | None:
    names = (name for _, name in elf.needed_versions if name.startswith(prefix))
    return max(filter(None, map(find_version, names)), default=None)


def _python_abi(elf: DynamicElf, library: BuiltLibrary) -> str | None:
    if not library.is_python_module:
        return None
    if suffix := re.search(r"\.((?:cpython|pypy|graalpy|abi3)[^.]*)\.so$", elf.path.name):
        return suffix[1]
    # The file name has no tag, but pybind11 embeds the Python version that it checks at import.
    message = find_pattern(elf.read, _PYBIND_CHECK, *elf.sections.get(".rodata", (0, 0)))
    versions = (
        set(re.findall(rb"\0(3)\.(\d\d?)(?=\0)", elf.read(max(message - 256, 0), 512))) if message else ()
    )
    return next((f"cpython-{b''.join(version).decode()}" for version in versions if len(versions) == 1), None)


def read_binary(elf: DynamicElf, name: str) -> Binary:
    library, symbols = describe_library(elf), [symbol.name for symbol in elf.imports]
    torch_abi = string_abi(filter(TORCH_CPP_SYMBOL.match, symbols))
    return Binary(
        name=name,
        library=library,
        processor=elf.processor,
        loading=None,
        torch_api=torch_api(elf),
        cxx11_abi=string_abi(symbols) if torch_abi is None else torch_abi,
        cuda=_runtime_version(library, "libcudart"),
        rocm=_runtime_version(library, "libamdhip64"),
        python=_python_abi(elf, library),
        glibc=_newest_needed_version(elf, "GLIBC_"),
        glibcxx=_newest_needed_version(elf, "GLIBCXX_"),
    )

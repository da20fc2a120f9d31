"""What a library's own bytes say it was built against."""

from __future__ import annotations

import re

from extsmith.binary.demangle import string_abi
from extsmith.binary.dynamic import DynamicElf
from extsmith.binary.elf import BuiltLibrary, describe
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


def _runtime(library: BuiltLibrary, stem: str) -> Version | None:
    """auditwheel and torchvision put a hash in the names of the copies that they bundle."""
    found = (re.fullmatch(rf"{stem}(?:[-.][0-9a-f]+)?\.so\.([\d.]+)", name) for name in library.needed)
    version = next((find_version(each[1]) for each in found if each), None)
    return version and version[: 1 if version >= (11,) or stem != "libcudart" else 2]


def _newest(elf: DynamicElf, prefix: str) -> Version | None:
    names = (name for _, name in elf.needed_versions if name.startswith(prefix))
    return max(filter(None, map(find_version, names)), default=None)


def _python(elf: DynamicElf, library: BuiltLibrary) -> str | None:
    if not library.is_python_module:
        return None
    if suffix := re.search(r"\.((?:cpython|pypy|graalpy|abi3)[^.]*)\.so$", elf.path.name):
        return suffix[1]
    # The name does not say, but pybind11 compiles in the version that it will insist on.
    message = find_pattern(elf.read, _PYBIND_CHECK, *elf.sections.get(".rodata", (0, 0)))
    near = set(re.findall(rb"\0(3)\.(\d\d?)(?=\0)", elf.read(max(message - 256, 0), 512))) if message else ()
    return next((f"cpython-{b''.join(version).decode()}" for version in near if len(near) == 1), None)


def read_binary(elf: DynamicElf, name: str) -> Binary:
    library, symbols = describe(elf), [symbol.name for symbol in elf.imports]
    with_torch = string_abi(filter(TORCH_CPP_SYMBOL.match, symbols))
    return Binary(
        name=name,
        library=library,
        processor=elf.processor,
        loading=None,
        torch_api=torch_api(elf),
        cxx11_abi=string_abi(symbols) if with_torch is None else with_torch,
        cuda=_runtime(library, "libcudart"),
        rocm=_runtime(library, "libamdhip64"),
        python=_python(elf, library),
        glibc=_newest(elf, "GLIBC_"),
        glibcxx=_newest(elf, "GLIBCXX_"),
    )

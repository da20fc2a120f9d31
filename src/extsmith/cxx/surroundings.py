"""What the compiler, torch and CUDA put around a project's code: macros and headers."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

from extsmith.cxx.conditions import Question
from extsmith.knowledge import api, versions
from extsmith.knowledge.files import table
from extsmith.knowledge.libraries import belongs
from extsmith.model.source_scan import BuildConfig, Library

# Traits of a translation unit, besides those under [brings] in macros.toml.
GPU, CXX = "gpu", "cxx"
OPAQUE = "opaque"  # it has flags or headers that could not be read, and may define anything

_TORCH_PARTS = ("TORCH_VERSION_MAJOR", "TORCH_VERSION_MINOR", "TORCH_VERSION_PATCH")
_FIRST_WITH_VERSION_MACROS = (1, 8)
_CPLUSPLUS = {11: 201103, 14: 201402, 17: 201703, 20: 202002}
_ARCH_WITHOUT_A_LIST = 800
_USUAL_GCC = 12
_SYSTEM_FAMILIES = ("python-header", "posix-header", "linux-header", "processor-header", "c-header")


@dataclass(frozen=True)
class Fact:
    """About a macro. What is not `sure` is only likely, and None is not even that."""

    defined: bool | None
    value: int | None = None
    sure: bool = True
    value_sure: bool = True


@cache
def _matches(section: str, key: str, text: str) -> bool:
    return re.fullmatch(table("macros")[section][key], text, re.VERBOSE) is not None


@cache
def _conditions() -> dict[str, str]:
    return {name: key for key, names in table("macros")["only_with"].items() for name in names.split()}


@cache
def library_of(header: str) -> Library | None:
    if belongs(header, "torch-header"):
        return "torch"
    if belongs(header, "cuda-header") or api.cuda_header(header):
        return "cuda"
    return "std" if "." not in header and api.std_header(header) else None


@cache
def is_of_the_system(header: str) -> bool:
    return _matches("patterns", "system-header", header) or any(belongs(header, f) for f in _SYSTEM_FAMILIES)


@cache
def traits_from(header: str) -> frozenset[str]:
    return frozenset(trait for trait in table("macros")["brings"] if _matches("brings", trait, header))


def torch_has_header(config: BuildConfig, header: str) -> bool | None:
    """The installed files are the truth, where they are at hand. The index serves elsewhere."""
    torch, lifetime = config.torch, api.torch_header(header)
    if torch.root and (torch.root / "include" / "ATen").is_dir():
        folders = ("", "torch/csrc/api/include", "TH", "THC")
        return any((torch.root / "include" / folder / header).is_file() for folder in folders)
    present = lifetime.present_in(torch.version) if lifetime and torch.version else None
    return None if present and lifetime and lifetime.cuda_only and torch.variant == "cpu" else present


class Surroundings:
    def __init__(self, config: BuildConfig) -> None:
        self.config = config
        self._facts: dict[tuple[str, frozenset[str]], Fact] = {}

    def answer(self, question: Question, traits: frozenset[str], guessing: bool) -> int | None:
        if question.kind == "header":
            return self.has_header(question.subject[1:-1])
        key = (question.subject, traits)
        fact = self._facts.get(key) or self._facts.setdefault(key, self._fact(*key))
        if fact.defined is None or not (fact.sure or guessing):
            return None
        if question.kind == "defined" or not fact.defined:
            return fact.defined
        return fact.value if fact.value_sure or guessing else None

    def has_header(self, header: str) -> bool | None:
        library, cuda = library_of(header), self.config.cuda
        if library == "torch":
            return torch_has_header(self.config, header)
        if library == "cuda":
            lifetime = api.cuda_header(header)
            return lifetime.present_in(cuda) if lifetime and cuda else None
        feature = api.std_header(header) if library else None
        return True if (feature and not feature.gcc) or self.is_installed(header) else None

    def is_installed(self, header: str) -> bool:
        return any((folder / header).is_file() for folder in self.config.header_dirs or ())

    def _fact(self, name: str, traits: frozenset[str]) -> Fact:
        config = self.config
        if name in _conditions():
            return self._predefined(name, traits)
        if name in ("CUDA_VERSION", "CUDART_VERSION") and not config.rocm:
            brought = f"{name.partition('_')[0].lower()}-version" in traits or (
                GPU in traits and "RT" in name
            )
            if not config.cuda:
                return Fact(False, sure=False)
            return Fact(True, config.cuda[0] * 1000 + (*config.cuda, 0)[1] * 10, sure=brought)
        if name == "__CUDA_ARCH__":
            return self._arch(traits)
        if name in _TORCH_PARTS and (torch := config.torch.version):
            if torch < _FIRST_WITH_VERSION_MACROS:
                return Fact(False, sure=OPAQUE not in traits)
            number = (*torch, 0, 0)[_TORCH_PARTS.index(name)]
            return Fact(
                True, number, sure="torch-version" in traits, value_sure=len(torch) > 2 or "PATCH" not in name
            )
        if name in ("PY_MAJOR_VERSION", "PY_MINOR_VERSION", "PY_VERSION_HEX") and config.python:
            major, minor = (*config.python, 0)[:2]
            numbers = {"PY_MAJOR_VERSION": major, "PY_MINOR_VERSION": minor}
            return Fact(True, numbers.get(name, major << 24 | minor << 16 | 0xF0), sure=False)
        if _matches("patterns", "rocm", name):
            if config.rocm:
                return (
                    Fact(True, 1, sure=False)
                    if name.startswith(("USE", "__HIP_PLATFORM_AMD"))
                    else Fact(None)
                )
            return Fact(False)
        if _matches("patterns", "windows", name):
            return Fact(None if config.system == "windows" else False)
        return self._of_a_library(name, traits)

    def _predefined(self, name: str, traits: frozenset[str]) -> Fact:
        config, key = self.config, _conditions()[name]
        if key in ("x86_64", "aarch64") and (not config.processor or config.system == "windows"):
            return Fact(None)
        if key == "nvcc" and config.rocm and GPU in traits:
            return Fact(None)  # hipify renames some of these
        holding = {
            config.system,
            "" if config.system == "windows" else "posix",
            {"arm64": "aarch64"}.get(config.processor or "", config.processor),
            CXX if CXX in traits else "",
            ("hipcc" if config.rocm else "nvcc") if GPU in traits else "",
        }
        if key not in holding:
            return Fact(False)
        if name.startswith("__CUDACC_VER") and config.cuda:
            return Fact(True, (*config.cuda, 0)["MINOR" in name])
        if name in ("__cplusplus", "_MSVC_LANG") and config.torch.version:
            standard = versions.torch_release(config.torch.version).passed_standard
            return Fact(True, _CPLUSPLUS.get(standard), value_sure=False)
        if name in ("__GNUC__", "__GNUG__"):
            return Fact(True, _USUAL_GCC, value_sure=False)
        return Fact(True, None if "VER" in name else 1)

    def _arch(self, traits: frozenset[str]) -> Fact:
        if GPU not in traits or self.config.rocm:
            return Fact(False, sure=GPU not in traits)
        newest = max((arch.major * 100 + arch.minor * 10 for arch in self.config.archs), default=None)
        return Fact(True, newest or _ARCH_WITHOUT_A_LIST, sure=False)

    def _of_a_library(self, name: str, traits: frozenset[str]) -> Fact:
        config = self.config
        for lifetime, release in (
            (api.torch_name(f"::{name}"), config.torch.version),
            (api.cuda_name(f"::{name}"), config.cuda),
        ):
            present = lifetime.present_in(release) if lifetime and release else None
            if lifetime and present is not False:
                # The index counts a macro that any header defines under any condition.
                usual = present and name.startswith(("TORCH_", "AT_", "C10_"))
                return Fact(True, sure=False) if usual else Fact(None)
        if _matches("patterns", "foreign", name):
            return Fact(None)
        return Fact(False, sure=OPAQUE not in traits)

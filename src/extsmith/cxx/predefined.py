"""The macros that the compiler, torch, CUDA and Python define. The names are in macros.toml."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from extsmith.cxx.conditions import Question
from extsmith.cxx.external_headers import has_header, matches
from extsmith.knowledge import api, versions
from extsmith.knowledge.files import table
from extsmith.model.source_scan import BuildConfig
from extsmith.model.version import Version, below, version

# Traits of a translation unit, besides those under [brings] in macros.toml.
GPU, CXX = "gpu", "cxx"
OPAQUE = "opaque"  # it has flags or headers that could not be read, and may define anything
HOST_PASS = "host-pass"  # nvcc's pass in which __CUDA_ARCH__ is not defined

_TORCH_PARTS = ("TORCH_VERSION_MAJOR", "TORCH_VERSION_MINOR", "TORCH_VERSION_PATCH")
_FIRST_WITH_VERSION_MACROS = (1, 8)
_STANDARD_MACROS = ("__cplusplus", "_MSVC_LANG")
_CPLUSPLUS = {11: 201103, 14: 201402, 17: 201703, 20: 202002}
_USUAL_ARCH = 800
_USUAL_GCC = 12


@dataclass(frozen=True)
class MacroFact:
    """What is known about a macro. None is unknown, and what is not sure is a good guess."""

    defined: bool | None
    value: int | None = None
    sure: bool = True
    value_sure: bool = True
    configurable: bool = False  # may differ if the project is built with other options


@cache
def _requirements() -> dict[str, str]:
    """For each of the compiler's macros, the system, processor or compiler that defines it."""
    return {name: key for key, names in table("macros")["only_with"].items() for name in names.split()}


class PredefinedMacros:
    def __init__(self, config: BuildConfig) -> None:
        self.config = config
        self._facts: dict[tuple[str, frozenset[str]], MacroFact] = {}

    def answer(self, question: Question, traits: frozenset[str], guessing: bool) -> int | None:
        if question.kind == "header":
            return has_header(self.config, question.subject[1:-1])
        key = (question.subject, traits)
        fact = self._facts.get(key) or self._facts.setdefault(key, self._fact(*key))
        if fact.defined is None or not (fact.sure or guessing):
            return None
        if question.kind == "defined" or not fact.defined:
            return fact.defined
        return fact.value if fact.value_sure or guessing else None

    def _fact(self, name: str, traits: frozenset[str]) -> MacroFact:
        config = self.config
        if name in _requirements():
            return self._compiler_macro(name, traits)
        if name == "__CUDA_ARCH__":
            return self._arch(traits)
        if fact := self._version_macro(name, traits):
            return fact
        if matches("patterns", "rocm", name):
            if not config.rocm:
                return MacroFact(False)
            is_passed_by_torch = name.startswith(("USE", "__HIP_PLATFORM_AMD", "__HIP_PLATFORM_HCC"))
            return MacroFact(True, 1, sure=False) if is_passed_by_torch else MacroFact(None)
        if matches("patterns", "windows", name):
            return MacroFact(None if config.system == "windows" else False)
        return self._library_macro(name, traits)

    def _version_macro(self, name: str, traits: frozenset[str]) -> MacroFact | None:
        """These are certain only after the header that defines them."""
        config, cuda = self.config, self.config.cuda
        if name in ("CUDA_VERSION", "CUDART_VERSION") and not config.rocm:
            if not cuda:
                return MacroFact(False, sure=False, configurable=True)
            library = name.partition("_")[0].lower()
            is_included = f"{library}-version" in traits or (GPU in traits and library == "cudart")
            return MacroFact(True, cuda[0] * 1000 + (*cuda, 0)[1] * 10, sure=is_included)
        if name in ("CUB_VERSION", "THRUST_VERSION") and cuda and (cccl := cccl_version(cuda)):
            return MacroFact(True, cccl, sure=False)
        if name in _TORCH_PARTS and (torch := config.torch.version):
            if torch < _FIRST_WITH_VERSION_MACROS:
                return MacroFact(False, sure=OPAQUE not in traits)
            number = (*torch, 0, 0)[_TORCH_PARTS.index(name)]
            is_exact = len(torch) > 2 or "PATCH" not in name
            return MacroFact(True, number, sure="torch-version" in traits, value_sure=is_exact)
        if name in ("PY_MAJOR_VERSION", "PY_MINOR_VERSION", "PY_VERSION_HEX") and config.python:
            major, minor = (*config.python, 0)[:2]
            numbers = {"PY_MAJOR_VERSION": major, "PY_MINOR_VERSION": minor}
            return MacroFact(True, numbers.get(name, major << 24 | minor << 16 | 0xF0), sure=False)
        return None

    def _compiler_macro(self, name: str, traits: frozenset[str]) -> MacroFact:
        config, requirement = self.config, _requirements()[name]
        if requirement in ("x86_64", "aarch64") and (not config.processor or config.system == "windows"):
            return MacroFact(None)
        if requirement == "nvcc" and config.rocm and GPU in traits:
            return MacroFact(None)  # hipify renames some of these
        met = {
            config.system,
            "" if config.system == "windows" else "posix",
            {"arm64": "aarch64"}.get(config.processor or "", config.processor),
            CXX if CXX in traits else "",
            ("hipcc" if config.rocm else "nvcc") if GPU in traits else "",
        }
        if requirement not in met:
            # A script may pass any file to the C++ compiler or to the GPU compiler.
            return MacroFact(False, configurable=requirement in (CXX, "hipcc" if config.rocm else "nvcc"))
        if name.startswith("__CUDACC_VER") and config.cuda:
            return MacroFact(True, (*config.cuda, 0)["MINOR" in name])
        if name in _STANDARD_MACROS and config.torch.version:
            standard = versions.torch_release(config.torch.version).passed_standard
            return MacroFact(True, _CPLUSPLUS.get(standard), value_sure=False)
        if name in ("__GNUC__", "__GNUG__"):
            return MacroFact(True, _USUAL_GCC, value_sure=False)
        return MacroFact(True, None if "VER" in name or name == "__cplusplus" else 1)

    def _arch(self, traits: frozenset[str]) -> MacroFact:
        if GPU not in traits or HOST_PASS in traits or self.config.rocm:
            return MacroFact(False, sure=GPU not in traits)
        newest = max((arch.major * 100 + arch.minor * 10 for arch in self.config.archs), default=None)
        return MacroFact(True, newest or _USUAL_ARCH, sure=False)

    def _library_macro(self, name: str, traits: frozenset[str]) -> MacroFact:
        config, is_indexed = self.config, False
        for lifetime, release in (
            (api.torch_name(f"::{name}"), config.torch.version),
            (api.cuda_name(f"::{name}"), config.cuda),
        ):
            present = lifetime.present_in(release) if lifetime and release else None
            if lifetime and present is not False:
                # The index lists a macro that any header defines under any condition, so it has switches too.
                if not present or not name.startswith(("TORCH_", "AT_", "C10_")):
                    return MacroFact(None)
                is_check = any(word in name for word in ("CHECK", "ASSERT", "DISPATCH"))
                return MacroFact(True, sure=False, configurable=not is_check)
            is_indexed |= bool(lifetime)
        if matches("patterns", "foreign", name):
            return MacroFact(None)
        return MacroFact(False, sure=OPAQUE not in traits, configurable=not is_indexed)


def depends_on_torch(question: Question) -> bool:
    """Whether the answer may differ between releases of torch."""
    name = question.subject
    is_listed = question.kind == "header" or name in (*_TORCH_PARTS, *_STANDARD_MACROS)
    return is_listed or api.torch_name(f"::{name}") is not None


def cccl_version(cuda: Version) -> int | None:
    """The value of CUB_VERSION and THRUST_VERSION in a toolkit."""
    rows = table("macros")["cccl"]
    return max((row["cccl"] for row in rows if not below(cuda, version(row["cuda"]))), default=None)

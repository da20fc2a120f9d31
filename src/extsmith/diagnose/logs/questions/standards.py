"""A C++ feature is refused: the -std is too low, or a tool is too old to honour it."""

from __future__ import annotations

from extsmith.diagnose.finding import DiagnosisContext, Finding
from extsmith.knowledge import versions
from extsmith.knowledge.api import StdFeature
from extsmith.model.reading import Symptom
from extsmith.model.version import Version, below, dotted


def _asked(symptom: Symptom) -> int:
    return versions.standard_named(symptom.values["standard"].lower()) or 17


def _compiler_too_old(
    case: DiagnosisContext, summary: str, first: Version | None, ruled_out: str | None = None
) -> Finding:
    at_least = {"gcc": first} if first and case.system == "linux" else {}
    return Finding("compiler-too-old", summary, at_least=at_least, ruled_out=ruled_out)


def _host(case: DiagnosisContext) -> str:
    return str(case.compiler or "the host compiler")


def _already_passed(case: DiagnosisContext, standard: int | None) -> str | None:
    passed = case.build.standard
    return (
        f"the C++ standard: -std=c++{passed} is already passed"
        if passed and passed >= (standard or 0)
        else None
    )


def needs_standard(
    what: str, standard: int, case: DiagnosisContext, first_gcc: Version | None = None
) -> Finding:
    passed, enough = case.build.standard, _already_passed(case, standard)
    first_gcc = first_gcc or versions.first_with_standard("gcc", standard)
    gcc_lacks_it = bool(case.gcc and first_gcc and below(case.gcc, first_gcc))
    if enough or gcc_lacks_it or case.has("std-flag-ignored"):
        if case.gcc and first_gcc and not gcc_lacks_it:
            first_gcc = (case.gcc[0] + 1,)
        return _compiler_too_old(
            case, f"{what} needs C++{standard}, which {_host(case)} lacks", first_gcc, enough
        )
    first_cuda = versions.first_cuda_with_standard(standard)
    first_cmake = versions.first_cmake_with_standard(standard, nvcc=True)
    if case.has("nvcc") and case.cuda and first_cuda and below(case.cuda, first_cuda):
        summary = f"{what} needs C++{standard}, which nvcc {dotted(case.cuda)} lacks"
        return Finding("cuda-too-old", summary, "medium", at_least={"cuda": first_cuda})
    if case.has("cmake-cuda") and case.cmake and first_cmake and below(case.cmake, first_cmake):
        summary = f"{what} needs C++{standard}, which CMake {dotted(case.cmake)} cannot ask of nvcc"
        return Finding("cmake-too-old", summary, "medium", at_least={"cmake": first_cmake})
    instead = f"the build passes -std=c++{passed}" if passed else "the build asks for less"
    summary = f"{what} needs C++{standard}, but {instead}"
    return Finding(
        "cxx-standard-too-low", summary, "high" if passed else "medium", values={"standard": str(standard)}
    )


def missing_from_library(what: str, feature: StdFeature, case: DiagnosisContext) -> Finding | None:
    """For a name of the standard library. None where flag and compiler both suffice."""
    new_enough = case.gcc and not (feature.gcc and below(case.gcc, feature.gcc))
    if not feature.standard or (_already_passed(case, feature.standard) and (new_enough or not feature.gcc)):
        return None
    if feature.standard <= 11 and not (case.build.standard and case.build.standard < 11):
        return None  # every compiler since gcc 6 has C++11 on by default
    return needs_standard(what, feature.standard, case, feature.gcc)


def missing_std_header(header: str, feature: StdFeature, case: DiagnosisContext) -> Finding:
    """A header's file exists whatever the -std."""
    summary = f"{_host(case)} has no <{header}>"
    if feature.gcc and case.system == "linux":
        older = "" if case.compiler else f", so it is gcc {feature.gcc[0] - 1} or older"
        summary += older or f", which came with gcc {dotted(feature.gcc)}"
    return _compiler_too_old(case, summary, feature.gcc, _already_passed(case, feature.standard))


def standard_not_in_force(symptom: Symptom, case: DiagnosisContext) -> Finding:
    return needs_standard("torch" if symptom.origin == "torch" else "the source", _asked(symptom), case)


def standard_flag_refused(symptom: Symptom, case: DiagnosisContext) -> Finding:
    standard = _asked(symptom)
    if symptom.values.get("tool") == "nvcc":
        first = versions.first_cuda_with_standard(standard)
        summary = f"this nvcc does not know -std=c++{standard}"
        return Finding("cuda-too-old", summary, at_least={"cuda": first} if first else {})
    summary = f"{_host(case)} does not know -std=c++{standard}"
    return _compiler_too_old(case, summary, versions.first_with_standard("gcc", standard))

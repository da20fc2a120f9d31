"""The standard, compiler, CMake and architectures that a source needs. `install` provides them all."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from extsmith.diagnose import limits
from extsmith.diagnose.finding import Finding
from extsmith.diagnose.source.context import CheckContext
from extsmith.diagnose.source.missing_apis import is_absent, lifetime_of
from extsmith.knowledge import api, versions
from extsmith.model.arch import Arch
from extsmith.model.check_result import Problem
from extsmith.model.environment import Toolkit
from extsmith.model.needs import Needs
from extsmith.model.source_scan import BuildConfig, Mention, SourceScan, Use
from extsmith.model.version import Version, below, dotted, version

_STANDARD = re.compile(r"(?:c|gnu)\+\+(1[147]|2[03])\b")
_ARCHITECTURE = re.compile(r"(?:sm|compute)_\d+|(?<![^ ;])\d+\.\d\b")  # in a flag, or in a list for torch
_NEWEST_RAISED_TO = 20
# Every toolkit with C++17 accepts this gcc, so it is safe to require it even if the need is uncertain.
_HARMLESS_GCC = (8,)


def _passed(config: BuildConfig) -> int:
    return config.torch.passed_standard or versions.torch_release(config.torch.version or ()).passed_standard


def _features(source_scan: SourceScan) -> Iterator[tuple[Use, api.StdFeature]]:
    for use in source_scan.uses:
        feature = (
            (api.std_header if use.kind == "header" else api.std_name)(use.name)
            if use.library == "std"
            else None
        )
        if feature:
            yield use, feature


def _gcc_needed(source_scan: SourceScan, config: BuildConfig) -> tuple[Version, Use] | None:
    found = [
        (feature.gcc, use)
        for use, feature in _features(source_scan)
        if feature.gcc and (use.sure or (feature.gcc <= _HARMLESS_GCC and _passed(config) >= 17))
    ]
    return max(found, key=lambda pair: (pair[0], pair[1].sure), default=None)


def _standard_needed(source_scan: SourceScan) -> tuple[int, Use] | None:
    """An #include alone proves nothing: most are empty under an older standard."""
    found = [
        (feature.standard or 0, use)
        for use, feature in _features(source_scan)
        if use.sure and use.kind == "name"
    ]
    return max(
        (pair for pair in found if pair[0] <= _NEWEST_RAISED_TO), key=lambda pair: pair[0], default=None
    )


def _cmake_needed(source_scan: SourceScan) -> tuple[Version, Mention] | None:
    found = [(version(minimum.name), minimum) for minimum in source_scan.recipe.cmake_minimums]
    return max(found, key=lambda pair: pair[0], default=None)


def _cuda_bounds(source_scan: SourceScan, config: BuildConfig) -> Iterator[tuple[Version, Version]]:
    """For each name that only some toolkits of torch's CUDA have, the first and last of them."""
    major = (config.cuda or ())[:1]
    releases = [toolkit.version for toolkit in versions.cuda_releases() if toolkit.version[:1] == major]
    for use in source_scan.uses:
        lifetime = lifetime_of(use) if use.library == "cuda" and use.sure else None
        having = [release for release in releases if lifetime and not is_absent(lifetime, release)]
        if lifetime and config.cuda and having and is_absent(lifetime, config.cuda):
            yield having[0], having[-1]


def refined(needs: Needs, source_scan: SourceScan, config: BuildConfig) -> Needs:
    at_least, at_most = list(needs.at_least), list(needs.at_most)
    if gcc := _gcc_needed(source_scan, config):
        at_least.append(("gcc", gcc[0]))
    if "cmake" in needs.build_tools and (cmake := _cmake_needed(source_scan)):
        at_least.append(("cmake", cmake[0]))
    finds_torch = any(package.name == "Torch" for package in source_scan.recipe.cmake_packages)
    oldest = versions.oldest_cuda_for_cmake(config.torch.version or ())
    if "cmake" in needs.build_tools and finds_torch and config.cuda and oldest:
        at_least.append(("cuda", oldest))
    for first, last in _cuda_bounds(source_scan, config):
        at_least.append(("cuda", first))
        at_most += [("cuda", last)] if last < (config.cuda or ()) else []
    standard = _standard_needed(source_scan)
    return replace(
        needs,
        standard=max(filter(None, (needs.standard, standard and standard[0])), default=None),
        at_least=tuple(dict.fromkeys(at_least)),
        at_most=tuple(dict.fromkeys(at_most)),
    )


def _standards(context: CheckContext) -> Iterator[Problem]:
    config, used = context.config, _standard_needed(context.source_scan)
    of_torch = limits.standard_needed(config.torch, Needs()) or 0
    needed = max(of_torch, used[0] if used else 0)
    given = [
        (int(found[1]), flag)
        for flag in context.source_scan.recipe.flags
        if (found := _STANDARD.search(flag.name))
    ]
    who = used[1].name if used and used[0] > of_torch else str(config.torch)
    low = [flag for standard, flag in given if standard < needed]
    if low:
        summary, places = (
            f"{who} needs C++{needed}, and the build passes {low[0].name}",
            [flag.place for flag in low],
        )
    elif used and not given and needed > _passed(config) and not used[1].places[0].file.endswith(".c"):
        summary, places = (
            f"{who} needs C++{needed}, and {config.torch} passes C++{_passed(config)}",
            list(used[1].places),
        )
    else:
        return
    finding = Finding("cxx-standard-too-low", summary, values={"standard": str(needed)})
    sure = (
        any(flag.sure for flag in low)
        if low
        else not any(unit.more_macros for unit in context.source_scan.recipe.units)
    )
    yield context.problem("-std", finding, places, sure=sure, handling=f"raises it to C++{needed}")


def _compiler(context: CheckContext) -> Iterator[Problem]:
    config, needed, here = context.config, _gcc_needed(context.source_scan, context.config), context.case.gcc
    if not needed or config.system != "linux":
        return
    gcc, use = needed
    what = f"<{use.name}>" if use.kind == "header" else use.name
    toolkit = Toolkit(version=config.cuda) if config.cuda else None
    newest = limits.compiler_limits("gcc", config.torch, toolkit, Needs()).too_new(gcc)
    summary = f"{what} needs gcc {dotted(gcc)} or later"
    if newest:
        yield context.problem(
            "gcc", Finding("requirement-conflict", f"{summary}, but {newest.reason}"), use.places, sure=False
        )
    elif here and below(here, gcc):
        finding = Finding("compiler-too-old", f"{summary}; this is gcc {dotted(here)}", at_least={"gcc": gcc})
        yield context.problem(
            "gcc", finding, use.places, sure=use.sure, handling="finds or fetches one, without root"
        )


def _cmake(context: CheckContext) -> Iterator[Problem]:
    needed, here = _cmake_needed(context.source_scan), context.case.cmake
    if not needed or context.config.header_dirs is None or (here and not below(here, needed[0])):
        return
    summary = f"the project needs CMake {dotted(needed[0])} or later; " + (
        f"this is {dotted(here)}" if here else "there is none on PATH"
    )
    finding = Finding(
        "cmake-too-old" if here else "build-tool-missing",
        summary,
        at_least={"cmake": needed[0]},
        values={"tool": "cmake"},
    )
    yield context.problem(
        "cmake",
        finding,
        [needed[1].place],
        sure=needed[1].sure,
        handling="finds or fetches one, without root",
    )


def _architectures(context: CheckContext) -> Iterator[Problem]:
    cuda = context.config.cuda
    release = versions.cuda_release(cuda) if cuda else None
    unknown: dict[Mention, set[Arch]] = {}
    for flag in context.source_scan.recipe.flags if release else ():
        archs = filter(None, map(Arch.parse, _ARCHITECTURE.findall(flag.name)))
        if lacking := {arch for arch in archs if release and arch not in release.archs}:
            unknown[flag] = lacking
    if unknown and cuda:
        listed = ", ".join(map(str, sorted(set().union(*unknown.values()))))
        finding = Finding(
            "arch-unknown-to-toolchain",
            f"the build asks for architecture {listed}, which CUDA {dotted(cuda)} does not have",
            values={"dropped": listed},
        )
        places = sorted({flag.place for flag in unknown})
        yield context.problem(
            "architectures",
            finding,
            places,
            sure=any(flag.sure for flag in unknown),
            handling="repairs the flags",
        )


def problems(context: CheckContext) -> Iterator[Problem]:
    for rule in (_standards, _compiler, _cmake, _architectures):
        yield from rule(context)

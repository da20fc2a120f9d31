"""The real versions and names that fill the blanks in fixes. A blank that is unknown is left out."""

from __future__ import annotations

import re
from dataclasses import replace

from extsmith.diagnose import limits
from extsmith.diagnose.finding import DiagnosisContext, Finding
from extsmith.knowledge import versions
from extsmith.model.environment import Toolkit
from extsmith.model.needs import Needs
from extsmith.model.version import Version, below, dotted, find_version

_USUAL_GCC = 12  # every CUDA 12 and 13 accepts it, and its output loads on most systems
_USUAL_GCC_UNTIL_PYTHON = {(3, 6): 8, (3, 8): 9}  # their torch wheels are mostly for CUDA 10 and 11
_OLDEST_GCC_SERVED = 8  # as conda-forge's gxx


def blanks(finding: Finding, case: DiagnosisContext) -> dict[str, str]:
    needs = Needs(at_least=tuple(finding.at_least.items()), at_most=tuple(finding.at_most.items()))
    known = {
        "spec": case.spec or ".",
        "source_folder": "" if case.spec or case.has("packaged") else ".",
        "python": dotted((case.environment.python.version or ())[:2]),
        "requirement": next(iter(finding.requires), ""),
        "pip_tool": tool if (tool := finding.values.get("tool", "")) in ("ninja", "cmake") else "",
        **_compiler(finding, case, needs),
        **_toolkit(finding, case, needs),
        **_torch(finding, case),
        **_msvc(case),
        **_python(finding),
        **_cmake(needs),
        **_arch(case),
        **finding.values,
    }
    return {name: value for name, value in known.items() if value}


def _span(name: str, fitting: limits.Limits) -> str:
    low, high = (dotted(bound.version) if bound else "" for bound in (fitting.lowest, fitting.highest))
    if low and high:
        return f"{name} {low}" if low == high else f"{name} {low} to {high}"
    return f"{name} {low} or later" if low else f"{name} {high} or earlier" if high else ""


def _compiler(finding: Finding, case: DiagnosisContext, needs: Needs) -> dict[str, str]:
    torch, python = case.environment.torch, (case.environment.python.version or (9,))[:2]
    toolkit = case.toolkit or (Toolkit(version=torch.cuda) if torch and torch.cuda else None)
    fitting = limits.compiler_limits("gcc", torch, toolkit, needs)
    if fitting.conflict:
        return {"gcc_conflict": fitting.conflict}
    low = fitting.lowest.version[0] if fitting.lowest else 0
    high = fitting.highest.version[0] if fitting.highest else 99
    eras = (gcc for last, gcc in _USUAL_GCC_UNTIL_PYTHON.items() if python <= last and not toolkit)
    choice = max(low, min(high, next(eras, _USUAL_GCC)))
    if case.gcc and choice == case.gcc[0]:  # the one that has just failed
        choice += 1 if finding.code == "compiler-too-old" and choice < high else -1
    if choice < _OLDEST_GCC_SERVED:
        return {"old_gcc": _span("gcc", fitting)}
    why = f" ({fitting.highest.reason})" if fitting.highest and fitting.highest.origin == "cuda" else ""
    return {"gcc": str(choice), "gcc_range": (_span("gcc", fitting) or f"gcc {choice}") + why}


def _toolkit(finding: Finding, case: DiagnosisContext, needs: Needs) -> dict[str, str]:
    torch = case.environment.torch
    if not (torch and torch.cuda) and (built_for := find_version(finding.values.get("built_for", ""))):
        torch = replace(torch, cuda=built_for) if torch else None
    fitting = limits.toolkit_limits(torch, needs)
    values = {
        "cuda": dotted((case.cuda or ())[:2]),
        "cuda_range": _span("CUDA", limits.toolkit_limits(None, needs)),
    }
    if fitting.conflict:
        return {**values, "cuda_conflict": fitting.conflict}
    releases = [one.version for one in versions.cuda_releases() if not fitting.broken_by(one.version)]
    wanted = torch.cuda[:2] if torch and torch.cuda else case.cuda and case.cuda[:2]
    failed = case.cuda[:2] if case.cuda and finding.code in ("cuda-too-old", "cuda-too-new") else None
    choice: Version | None = wanted if wanted in releases and wanted != failed else None
    if not choice and releases and (fitting.lowest or fitting.highest):
        first_served = next((release for release in releases if release >= (12,)), releases[-1])
        choice = releases[-1] if finding.at_most.get("cuda") else first_served
    release = versions.cuda_release(choice) if choice else None
    if release:
        values |= {"toolkit": dotted(release.version), "driver": dotted(release.driver)}
        values["conda_toolkit"] = "" if below(release.version, (12,)) else values["toolkit"]
    return values


def _torch(finding: Finding, case: DiagnosisContext) -> dict[str, str]:
    low, high = finding.at_least.get("torch"), finding.at_most.get("torch")
    values = {"torch_at_least": dotted(low or ()), "torch_at_most": dotted(high or ())}
    wheels, python = versions.torch_wheels(low or high or (0,)), case.environment.python.version
    if wheels and python and python[:2] not in wheels.pythons and (high or python < min(wheels.pythons)):
        values["torch_python"] = dotted(max(wheels.pythons))
    if low and case.cuda:
        fitting = [one for one in versions.torch_wheels_for(python) if not below(one.version, low)]
        # A plain `pip install` takes the newest, which may be built for another CUDA than this toolkit.
        same = [one for one in fitting if one.default_cuda[0] == case.cuda[0]]
        if same and same[-1] != fitting[-1]:
            values["torch_for_cuda"] = dotted(same[-1].version)
    return values


def _msvc(case: DiagnosisContext) -> dict[str, str]:
    """cl.exe 19.39 is toolset 14.39."""
    release = versions.cuda_release(case.cuda) if case.cuda else None
    newest = release.newest_msvc if release else None
    return {"msvc_toolset": dotted((14, *newest[1:2]))} if newest and newest < (19, 40) else {}


def _python(finding: Finding) -> dict[str, str]:
    gone = find_version(finding.values.get("gone_in", ""))
    if gone and len(gone) > 1:
        return {"other_python": dotted((gone[0], gone[1] - 1)) if gone[1] else "2.7"}
    return {"other_python": finding.values.get("new_in", "")}


def _cmake(needs: Needs) -> dict[str, str]:
    lowest = limits.cmake_limits(needs).lowest
    return {"cmake_at_least": dotted(lowest.version) if lowest else ""}


def _arch(case: DiagnosisContext) -> dict[str, str]:
    gpu = next((gpu.arch for gpu in case.environment.gpus if gpu.arch), None)
    gfx = next((gpu.gfx for gpu in case.environment.gpus if gpu.gfx), None)
    whose = (
        "your GPU's" if gpu else "here 8.6; `nvidia-smi --query-gpu=compute_cap --format=csv` prints yours"
    )
    return {
        "arch": str(gpu or "8.6"),
        "arch_note": whose,
        "gfx": gfx if gfx and re.fullmatch(r"\w+", gfx) else "",
    }

"""nvcc or torch refuses a GPU architecture: too new, dropped, or misspelt."""

from __future__ import annotations

import re

from extsmith.diagnose.finding import DiagnosisContext, Finding
from extsmith.knowledge import versions
from extsmith.model.arch import Arch
from extsmith.model.parsed_log import Symptom
from extsmith.model.version import dotted

_SPELLINGS = {"torch": r"\d\d?\.\d[af]?(\+PTX)?", "nvcc": r"(sm|compute|lto)_\d{2,3}[af]?"}


def _corrected_arch_list(text: str) -> str:
    words = re.findall(r"(?<!\d)(\d\d?)\.?(\d)(?!\d)", text)
    return ";".join(f"{major}.{minor}" for major, minor in words[:12]) or "8.0;8.6"


def refused_arch(symptom: Symptom, context: DiagnosisContext) -> Finding:
    text, tool = symptom.values.get("arch", ""), symptom.values["tool"]
    if tool == "nvcc" and re.fullmatch("(sm|compute)_0?", text):
        return Finding("arch-undetected", "the build found no GPU, and passed nvcc an empty architecture")
    if text.lower() in versions.named_archs() or (tool == "nvcc" and re.search("native|all", text)):
        return Finding(
            "arch-unknown-to-toolchain", f"this {tool} does not know the architecture {text}", "medium"
        )
    arch = Arch.parse(text) if re.fullmatch(_SPELLINGS[tool], text) else None
    if arch is None:
        summary = f"{text or 'an empty value'} is not a valid architecture name for {tool}"
        return Finding("setting-malformed", summary, values={"arch_list": _corrected_arch_list(text)})
    releases = versions.cuda_releases()
    supporting = versions.cudas_for(arch)
    code = "arch-unknown-to-toolchain"
    if tool == "torch":
        return Finding(code, f"this torch does not know the architecture {text}", values={"refuser": "torch"})
    name = f"sm_{arch.code}"
    if not supporting:
        return Finding(
            code,
            f"no CUDA from {dotted(releases[0].version)} to {dotted(releases[-1].version)} knows {name}",
        )
    if supporting[-1] != releases[-1].version and not (context.cuda and context.cuda[:2] <= supporting[-1]):
        return Finding(
            code,
            f"{name} was dropped after CUDA {dotted(supporting[-1])}",
            values={"dropped": str(arch)},
            at_most={"cuda": supporting[-1]},
        )
    return Finding(
        code, f"{name} needs CUDA {dotted(supporting[0])} or later", at_least={"cuda": supporting[0]}
    )

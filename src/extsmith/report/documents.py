"""Causes and environments as JSON objects."""

from __future__ import annotations

from typing import Any

from extsmith.model.cause import Cause
from extsmith.model.environment import Environment
from extsmith.model.explanation import Explanation
from extsmith.model.version import Version, dotted
from extsmith.report.masking import mask_secrets


def cause_document(cause: Cause) -> dict[str, Any]:
    return {
        "code": cause.code,
        "confidence": cause.confidence,
        "summary": mask_secrets(cause.summary),
        "evidence": [
            {"line": one.line, "text": mask_secrets(one.text), **({"file": one.file} if one.file else {})}
            for one in cause.evidence
        ],
        "fixes": [{"summary": fix.summary, "commands": list(fix.commands)} for fix in cause.fixes],
    }


def _text(version: Version | None) -> str | None:
    return dotted(version) if version else None


def environment_document(environment: Environment) -> dict[str, Any]:
    """Of each kind of tool, the one that a build uses. Unknown is null."""
    torch, cmakes = environment.torch, environment.tools_named("cmake")
    toolkit = environment.toolkits[0].version if environment.toolkits else None
    return {
        "system": environment.system,
        "processor": environment.processor,
        "python": _text((environment.python.version or ())[:2]),
        "torch": (torch.full_version or _text(torch.version)) if torch else None,
        "torch_cuda": _text(torch.cuda) if torch else None,
        "cuda": _text((toolkit or ())[:2]),
        "rocm": _text(environment.rocm),
        "compiler": str(environment.compilers[0]) if environment.compilers else None,
        "cmake": _text(cmakes[0].version) if cmakes else None,
        "driver": _text(environment.driver),
        "gpus": [str(gpu.arch or gpu.gfx or gpu.name) for gpu in environment.gpus],
    }


def explanation_document(explanation: Explanation) -> dict[str, Any]:
    build = explanation.build
    document = {
        "causes": [cause_document(cause) for cause in explanation.causes],
        "environment": environment_document(explanation.environment),
        "build": {
            "standard": build.standard,
            "archs": list(map(str, build.archs)),
            "cxx11_abi": build.cxx11_abi,
        },
        "ruled_out": list(explanation.ruled_out),
        "notes": list(explanation.notes),
    }
    return {**document, "here": environment_document(explanation.here)} if explanation.here else document

"""The parts that the commands' JSON objects share. schema.json describes them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from extsmith.model.cause import Cause, Fix
from extsmith.model.environment import Environment, Program
from extsmith.model.explanation import Explanation
from extsmith.model.version import Version, dotted

if TYPE_CHECKING:
    from extsmith.model.toolchain import Toolchain

_FORMAT = 1


def fix_document(fix: Fix) -> dict[str, Any]:
    return {"summary": fix.summary, "commands": list(fix.commands)}


def cause_document(cause: Cause) -> dict[str, Any]:
    return {
        "code": cause.code,
        "confidence": cause.confidence,
        "summary": cause.summary,
        "evidence": [
            {
                "line": evidence.line,
                "text": evidence.text,
                **({"file": evidence.file} if evidence.file else {}),
            }
            for evidence in cause.evidence
        ],
        "fixes": list(map(fix_document, cause.fixes)),
    }


def version_text(version: Version | None) -> str | None:
    return dotted(version) if version else None


def environment_document(environment: Environment) -> dict[str, Any]:
    """Lists the first tool of each kind, which is the one that a build uses. Unknown values are null."""
    torch, cmakes = environment.torch, environment.tools_named("cmake")
    toolkit = environment.toolkits[0].version if environment.toolkits else None
    return {
        "system": environment.system,
        "processor": environment.processor,
        "python": version_text((environment.python.version or ())[:2]),
        "torch": (torch.full_version or version_text(torch.version)) if torch else None,
        "torch_cuda": version_text(torch.cuda) if torch else None,
        "cuda": version_text((toolkit or ())[:2]),
        "rocm": version_text(environment.rocm),
        "compiler": str(environment.compilers[0]) if environment.compilers else None,
        "cmake": version_text(cmakes[0].version) if cmakes else None,
        "driver": version_text(environment.driver),
        "gpus": [str(gpu.arch or gpu.gfx or gpu.name) for gpu in environment.gpus],
    }


def program_document(program: Program) -> dict[str, Any]:
    version = version_text(program.version)
    return {"name": program.name, "version": version, "path": program.path, "origin": program.origin}


def toolchain_document(toolchain: Toolchain | None) -> dict[str, Any] | None:
    if not toolchain:
        return None
    return {
        "compiler": program_document(toolchain.compiler),
        "cuda": program_document(toolchain.toolkit) if toolchain.toolkit else None,
        "tools": [program_document(tool) for tool in toolchain.tools],
        "rocm": program_document(toolchain.hip) if toolchain.hip else None,
        "archs": list(map(str, toolchain.targets)),
        "downloads": [download.label for download in toolchain.downloads],
    }


def common_keys(environment: Environment | None = None, causes: Iterable[Cause] = ()) -> dict[str, Any]:
    """The keys that every command's JSON object has."""
    return {
        "schema": _FORMAT,
        "causes": list(map(cause_document, causes)),
        "environment": environment_document(environment or Environment()),
    }


def explanation_document(explanation: Explanation) -> dict[str, Any]:
    build = explanation.build
    document = {
        **common_keys(explanation.environment, explanation.causes),
        "build": {
            "standard": build.standard,
            "archs": list(map(str, build.archs)),
            "cxx11_abi": build.cxx11_abi,
        },
        "ruled_out": list(explanation.ruled_out),
        "notes": list(explanation.notes),
    }
    return {**document, "here": environment_document(explanation.here)} if explanation.here else document

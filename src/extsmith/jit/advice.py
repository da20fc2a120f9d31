"""Words a failure for the author of the source, who has no other release to try."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path

from extsmith.guest.jit.request import LoadRequest
from extsmith.jit.places import in_the_strings, place
from extsmith.mend.plan import plan_mends
from extsmith.mend.target import MendTarget
from extsmith.model.cause import Cause, Evidence, Fix

_OF_A_KERNEL = re.compile(r"__(global|device|shared)__|(thread|block)Idx")
_MAX_CHANGES = 8


def _mends(request: LoadRequest, target: MendTarget) -> list[Fix]:
    if request.files:
        folder = os.path.commonpath([os.path.dirname(file) for file in request.files])
        return [Fix("mend the files where they lie", (shlex.join(["extsmith", "port", "--write", folder]),))]
    with tempfile.TemporaryDirectory() as folder:
        for name, text in request.texts.items():
            Path(folder, name).write_bytes(text.encode(errors="surrogateescape"))
        changes = plan_mends(Path(folder), target, cxx_only=True).changes
    return [
        Fix(f"in {place(request, each.file, each.line)}: {each.summary}")
        for each in changes
        if each.file in request.texts and "extsmith_" not in each.summary
    ][:_MAX_CHANGES]


def _for_a_mistake(request: LoadRequest, evidence: tuple[Evidence, ...]) -> Fix | None:
    first = evidence[0].text if evidence else ""
    if first.startswith("functions:"):
        return Fix(
            "declare in cpp_sources each name that is in `functions`, and only one function of that name"
        )
    if first.startswith("cpp_sources") and _OF_A_KERNEL.search(first):
        return Fix("put kernels, and the functions that launch them, in cuda_sources")
    return None


def for_the_author(cause: Cause, request: LoadRequest, target: MendTarget) -> Cause:
    evidence = tuple(
        Evidence(text) if (text := in_the_strings(request, each.text)) else each for each in cause.evidence
    )
    fixes = [fix for fix in cause.fixes if not any(each.startswith("extsmith ") for each in fix.commands)]
    said = " ".join(each.text for each in evidence)
    misplaced = [flag for flag in request.cflags if flag.startswith("-") and flag.split()[0] in said]
    if cause.code in ("torch-too-new", "cuda-too-new"):
        mends = _mends(request, target)
        summary = "; ".join(fix.summary for fix in mends)
        fixes = [*([Fix(summary, mends[0].commands)] if mends else []), *fixes]
    elif cause.code == "compiler-wrong-kind" and misplaced:
        fixes = [Fix(f"if {misplaced[0]} is for nvcc, move it from extra_cflags to extra_cuda_cflags")]
    elif cause.code == "source-error":
        others = [fix for fix in fixes if "another release" not in fix.summary]
        fixes = [*filter(None, [_for_a_mistake(request, evidence)]), *others]
    else:
        fixes = list(cause.fixes)
    return replace(cause, evidence=evidence, fixes=tuple(fixes))

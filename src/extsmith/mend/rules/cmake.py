"""CMake 4 refuses policy versions before 3.5, and the old behaviour of the policies up to then."""

from __future__ import annotations

import re

from extsmith.mend.draft import TOO_NEW, Document, Draft, Span, Why
from extsmith.mend.files import Files
from extsmith.mend.target import MendTarget
from extsmith.model.mends import Unmended
from extsmith.model.version import version

_OLDEST = "3.5"
_LAST_DROPPED_POLICY = 65
_GAP = r"(?:\s|\#[^\n]*\n)"
_COMMAND = re.compile(
    r'\#\[(?P<comment>=*)\[[\s\S]*?\](?P=comment)\]|\#[^\n]*|\[(?P<bracket>=*)\[[\s\S]*?\](?P=bracket)\]|"(?:[^"\\]|\\[\s\S])*"'
    rf'|\b(?P<command>cmake_minimum_required|cmake_policy)\s*\({_GAP}*(?:FATAL_ERROR\s+)?VERSION{_GAP}+(?P<quote>"?)'
    r"(?P<lowest>\d+(?:\.\d+)*)(?P<range>\.\.\.\d+(?:\.\d+)*)?(?P=quote)"
    r"|\bcmake_policy\s*\(\s*SET\s+CMP(?P<policy>\d{4})\s+OLD\b",
    re.IGNORECASE | re.ASCII,
)


def _is_guarded(document: Document, offset: int) -> bool:
    """`if(POLICY ...)` does not help, since CMake 4 still knows the policy. A test of the version may."""
    return "CMAKE_VERSION" in document.text[max(0, offset - 160) : offset].rpartition("endif")[2]


def raise_policy_versions(draft: Draft, files: Files, target: MendTarget) -> None:
    if not target.reaches("cmake", "4.0"):
        return
    for document in filter(None, map(draft.document, files.cmake)):
        for found in _COMMAND.finditer(document.text):
            if found["lowest"] and version(found["range"] or found["lowest"]) < version(_OLDEST):
                why = Why(
                    "cmake",
                    found["command"].lower(),
                    f"CMake 4 needs a policy version of {_OLDEST} or later",
                    TOO_NEW["cmake"],
                )
                end = found.end("range" if found["range"] else "lowest")
                document.replace(Span(found.end("lowest"), end), f"...{_OLDEST}", why)
            elif found["policy"] and int(found["policy"]) <= _LAST_DROPPED_POLICY:
                name = f"CMP{found['policy']}"
                if not _is_guarded(document, found.start()):
                    draft.remaining.append(
                        Unmended(
                            file=document.name,
                            line=document.line_of(found.start()),
                            name=name,
                            code="cmake-too-new",
                            summary=f"CMake 4 no longer has the old behaviour of {name}",
                            blocking=True,
                            advice=f"port the script to the new behaviour: cmake --help-policy {name}",
                            at_most=(("cmake", (3, 31)),),
                        )
                    )

"""Build scripts that need an older setuptools, which a build can be given without changing them."""

from __future__ import annotations

import re

from extsmith.knowledge.files import table
from extsmith.mend.draft import Draft
from extsmith.mend.python_source import PythonSource
from extsmith.mend.target import MendTarget
from extsmith.model.mends import Unmended


def _is_guarded(source: PythonSource, line: int) -> bool:
    return any(source.is_guarded(node) for node in source.parent if getattr(node, "lineno", None) == line)


def ask_for_old_setuptools(draft: Draft, target: MendTarget, source: PythonSource) -> None:
    document = source.document
    for row in table("mends/python")["setuptools"]:
        if not target.reaches("setuptools", row["gone"]):
            continue
        lines = (
            document.line_of(found.start()) for found in re.finditer(row["pattern"], document.text, re.M)
        )
        code = {getattr(node, "lineno", None) for node in source.parent}
        if line := next((line for line in lines if line in code and not _is_guarded(source, line)), None):
            draft.remaining.append(
                Unmended(
                    file=document.name,
                    line=line,
                    name=row["uses"],
                    code="packaging-tool-problem",
                    summary=f"setup.py uses {row['uses']}, which setuptools {row['gone']} removed",
                    blocking=False,
                    advice=f"build with {row['requirement']}, as `extsmith install` does",
                    requirement=row["requirement"],
                )
            )

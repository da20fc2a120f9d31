"""Removed NumPy names in Cython, which Python's parser cannot read."""

from __future__ import annotations

import re

from extsmith.knowledge.files import table
from extsmith.mend.draft import TOO_NEW, Draft, Span, Why
from extsmith.mend.files import Files
from extsmith.mend.target import MendTarget

_IMPORTED_AS = re.compile(r"^[ \t]*c?import[ \t]+numpy\b(?!\.)(?:[ \t]+as[ \t]+(\w+))?", re.MULTILINE)
_NOT_CODE = r"""\#.*|(?s:\"\"\".*?\"\"\"|'''.*?''')|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_BEFORE_A_VARIABLE = re.compile(r"[ \t]+(?!(?:if|else|for|in|is|and|or|not)\b)\w")
_BEFORE_A_C_TYPE = re.compile(r"(ndarray\[|vector\[|sizeof\(|[\w)]:|->|<)[ \t]*$")
_AFTER_A_C_TYPE = re.compile(r"[ \t]*[\[*>]")


def mend_cython(draft: Draft, files: Files, target: MendTarget) -> None:
    lost = {
        name: row
        for name, row in table("mends/python")["cython"].items()
        if target.reaches("numpy", row["gone"])
    }
    for document in filter(None, map(draft.document, files.cython if lost else ())):
        modules = {alias or "numpy" for alias in _IMPORTED_AS.findall(document.text)}
        uses = rf"{_NOT_CODE}|(?<![\w.])(?P<module>{'|'.join(modules)})\.(?P<name>{'|'.join(lost)})\b"
        for use in re.finditer(uses, document.text) if modules else ():
            if name := use["name"]:
                row, before = (
                    lost[name],
                    document.text[document.start_of_line(document.line_of(use.start())) : use.start()],
                )
                if "as_a_type" not in row:
                    new = f"{use['module']}.{row['new']}"
                elif _BEFORE_A_VARIABLE.match(document.text, use.end()):
                    new = row["as_a_type"]
                elif not document.text.startswith("(", use.end()) and (
                    _BEFORE_A_C_TYPE.search(before) or _AFTER_A_C_TYPE.match(document.text, use.end())
                ):
                    continue
                else:
                    new = row["new"]
                document.replace(
                    Span(*use.span()),
                    new,
                    Why("numpy", f"numpy.{name}", f"{use[0]} is now {new}", TOO_NEW["numpy"]),
                )

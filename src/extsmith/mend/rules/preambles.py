"""Errors that only a compiler can show, and that a few lines at the top of the source fix. See preambles.toml."""

from __future__ import annotations

from extsmith.knowledge.files import table
from extsmith.mend.cxx.project import CxxProject
from extsmith.mend.draft import TOO_NEW, Why


def add_preambles(project: CxxProject) -> None:
    for row in table("mends/preambles")["preamble"] if project.is_observed else ():
        for root in project.roots:
            if project.may_have_error(row["error"], root):
                why = Why("preambles", row["name"], row["summary"], TOO_NEW[row["library"]])
                root.document.insert_lines(root.document.start_of_line(1), row["code"], why)

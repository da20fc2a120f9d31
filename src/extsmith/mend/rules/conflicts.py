"""Conflicts between two libraries' headers, from conflicts.toml. Only a compiler can show them."""

from __future__ import annotations

from extsmith.knowledge.files import table
from extsmith.mend.cxx.project import CxxProject
from extsmith.mend.draft import TOO_NEW, Why


def avoid_conflicts(project: CxxProject) -> None:
    for row in table("mends/conflicts")["conflict"] if project.is_observed else ():
        for root in project.roots:
            if project.may_have_error(row["error"], root):
                why = Why("conflicts", row["name"], row["summary"], TOO_NEW[row["library"]])
                root.document.insert_lines(root.document.start_of_line(1), row["code"], why)

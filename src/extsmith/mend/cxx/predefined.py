"""The macros that a file gets from outside: the compiler's, torch's, CUDA's and the project's other files'."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from extsmith.cxx.conditions import Macro, Question
from extsmith.knowledge.files import table
from extsmith.mend.target import MendTarget
from extsmith.model.version import Version

# Switches that projects make up, and no library defines.
_AT_LEAST = re.compile(r"(VERSION|TORCH|CUDA)\w*_G[ET]_?\d")
_HOME_MADE = re.compile(r"(^|_)(OLD|LEGACY|NEW|G[ET]|L[ET])(_|$)")


def _numbers(target: MendTarget) -> dict[str, int]:
    found = {}
    for name, row in table("mends/macros")["versions"].items():
        release: Version | None = target.release(row["of"])
        if release and target.reaches(row["of"], row.get("since", "0")):
            found[name] = sum(part * weight for part, weight in zip(release, row["weights"], strict=False))
    cccl = [row["cccl"] for row in table("mends/macros")["cccl"] if target.reaches("cuda", row["cuda"])]
    return found | (dict.fromkeys(("CUB_VERSION", "THRUST_VERSION"), cccl[-1]) if cccl else {})


def fixed_macros(target: MendTarget) -> dict[str, int | None]:
    """None for one that is surely not defined."""
    rows = table("mends/macros")
    found: dict[str, int | None] = dict.fromkeys(rows["undefined"])
    found |= dict.fromkeys(rows["defined"], 1)
    found |= dict.fromkeys(rows["rocm"], 1 if target.rocm else None)
    return found | _numbers(target)


@dataclass(frozen=True)
class Predefined:
    target: MendTarget
    fixed: dict[str, int | None]
    project_may_set: Callable[[str], bool]
    project_macro: Callable[[str], Macro | None]
    project_has_header: Callable[[str], bool]

    def is_defined(self, name: str) -> bool | None:
        if name in self.fixed:
            return self.fixed[name] is not None
        if name == "__has_include":
            return True
        if _HOME_MADE.search(name) and not name.startswith(
            ("_", "TORCH_CHECK", "TORCH_DCHECK", "CHECK", "DCHECK")
        ):
            # A source that needs mending is older than the target, which so meets its lower bounds.
            return (True if _AT_LEAST.search(name) else None) if self.project_may_set(name) else False
        if not name.startswith(tuple(table("mends/macros")["torch_prefixes"])):
            return None
        # Some of torch's names are switches that only a build defines, so only the checks count as present.
        present = self.target.has("torch", name)
        if present:
            return True if "CHECK" in name or "ASSERT" in name or "DISPATCH" in name else None
        return None if present is None or self.project_may_set(name) else False

    def answer(self, question: Question) -> int | None:
        if question.kind == "header":
            header = question.subject[1:-1]
            return None if self.project_has_header(header) else self.target.has_header(header)
        defined = self.is_defined(question.subject)
        return defined if question.kind == "defined" or not defined else self.fixed.get(question.subject)

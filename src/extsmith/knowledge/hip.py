"""The features of CUDA that have no HIP equivalent."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

from extsmith.knowledge.files import table

INLINE_PTX = "inline PTX"


@dataclass(frozen=True, kw_only=True)
class Feature:
    what: str
    headers: str = ""
    names: str = ""
    instead: str = ""
    certain: bool = False


@cache
def without_hip_form(kind: Literal["header", "name"], text: str) -> Feature | None:
    features = (Feature(**row) for row in table("hip")["feature"])
    return next(
        (feature for feature in features if re.fullmatch(getattr(feature, f"{kind}s") or "(?!)", text)), None
    )

"""Translates localised messages of compilers and operating systems back into English."""

from __future__ import annotations

import re
import unicodedata
from functools import cache

from extsmith.knowledge.files import table


@cache
def _phrases() -> dict[str, str]:
    """Longest first."""
    pairs = [
        (phrase, english)
        for english, phrases in table("translations")["phrases"].items()
        for phrase in phrases
    ]
    return dict(sorted(pairs, key=lambda pair: -len(pair[0])))


def to_english(text: str) -> str:
    """Keeps the line breaks."""
    text = unicodedata.normalize("NFC", text)  # macOS may store accents as separate characters
    for row in table("translations")["sentences"]:
        if row["contains"] in text:
            text = re.sub(row["match"], row["english"], text)
    for phrase, english in _phrases().items():
        if phrase in text:
            text = text.replace(phrase, english)
    return text

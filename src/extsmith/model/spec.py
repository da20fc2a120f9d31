"""What the user asks to have built."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from extsmith.model.addresses import public_address

ConfigSettings = tuple[tuple[str, str], ...]


def without_credentials(text: str) -> str:
    """Removes only the user info, so the URL still names the same file. To store or show it, use `public_address`."""
    return re.sub(r"(?<!ssh)://[^/\s]*@", "://", text)


@dataclass(frozen=True, kw_only=True)
class Spec:
    text: str  # as pip would take it
    kind: Literal["index", "folder", "archive", "git"]
    name: str | None = None
    location: str = ""  # a path or URL; for the index, a requirement without extras
    revision: str | None = None
    subdirectory: str | None = None
    extras: tuple[str, ...] = ()
    marker: str | None = None
    editable: bool = False
    hashes: tuple[str, ...] = ()  # "sha256:..."
    config_settings: ConfigSettings = ()
    listed: bool = False  # from a requirements file or a dependency, not named on the command line

    def __str__(self) -> str:
        return public_address(self.text) if "://" in self.text else self.text

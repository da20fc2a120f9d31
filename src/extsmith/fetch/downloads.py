"""Lists earlier downloads, for offline use."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from extsmith.guest.manifest import is_damaged
from extsmith.system.cache import Cache

PUBLISHED = "published-"  # starts the name of a publisher's wheel, which must not pass for the index's
_OTHER_PREFIXES = (".", "git-", "clone-", PUBLISHED)
_ORIGIN = ".from-"


def note_origin(entry: Path, origin: str) -> None:
    """Records which indexes offered the file, so that it is not mistaken for another index's file."""
    with suppress(OSError):  # a cache may be read-only
        (entry / f"{_ORIGIN}{origin}").touch()


def whole_downloads(cache: Cache, origin: str | None = None) -> list[Path]:
    """Folders of archives and wheels. With `origin`, those known to come from other indexes are left out."""

    def is_usable(folder: Path) -> bool:
        return not origin or (folder / f"{_ORIGIN}{origin}").exists() or not any(folder.glob(f"{_ORIGIN}*"))

    names = (entry.name for entry in cache.entries("downloads"))
    folders = (cache.root / "downloads" / name for name in names if not name.startswith(_OTHER_PREFIXES))
    return [folder for folder in folders if folder.is_dir() and is_usable(folder) and not is_damaged(folder)]

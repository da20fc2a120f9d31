"""What was downloaded earlier, for when there is no network."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from extsmith.guest.jit.manifest import is_damaged
from extsmith.system.cache import Cache

_OF_REPOSITORIES = ("git-", "clone-")
_ORIGIN = ".from-"


def note_origin(entry: Path, origin: str) -> None:
    """`origin` names the indexes that offered the file, so that it never stands in for those of other indexes."""
    with suppress(OSError):  # a cache may be read-only
        (entry / f"{_ORIGIN}{origin}").touch()


def whole_downloads(cache: Cache, origin: str | None = None) -> list[Path]:
    """Folders of archives and wheels. With `origin`, less those that are known to be from elsewhere."""

    def serves(folder: Path) -> bool:
        return not origin or (folder / f"{_ORIGIN}{origin}").exists() or not any(folder.glob(f"{_ORIGIN}*"))

    names = (entry.name for entry in cache.entries("downloads"))
    folders = (
        cache.root / "downloads" / name for name in names if not name.startswith((".", *_OF_REPOSITORIES))
    )
    return [folder for folder in folders if folder.is_dir() and serves(folder) and not is_damaged(folder)]

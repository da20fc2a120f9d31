"""Digests by which a wheel or lock can be compared with a value that it does not hold.

A plain or salted digest would let anybody who has the file try a list of passwords. These depend on a random key
that stays with the user, so without it they say nothing. They are also slow to compute, in case the key leaks.
"""

from __future__ import annotations

import hashlib
import hmac
import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from extsmith.knowledge.secrets import is_secret_name


def key_file() -> Path:
    """Outside the cache, which gets cleared, copied to other machines and saved by CI."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "extsmith", "digest-key")


@cache
def _key(file: Path) -> bytes:
    """If the key cannot be saved, a new one is used for this command only."""
    new = os.urandom(32).hex().encode()
    with suppress(OSError):
        if not file.exists():
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with (
                tempfile.NamedTemporaryFile(dir=file.parent, buffering=0) as partial,
                suppress(FileExistsError),
            ):
                partial.write(new)
                os.link(partial.name, file)
        return file.read_bytes().strip() or new
    return new


@cache
def _digest(key: bytes, name: str, value: str) -> str:
    slow = hashlib.pbkdf2_hmac("sha256", os.fsencode(f"{name}={value}"), key, 200_000)
    return f"{hashlib.sha256(key).hexdigest()[:8]}:{slow[:16].hex()}"


def keyed_digest(text: str) -> str:
    """For a text that covers many values at once."""
    return hmac.new(_key(key_file()), text.encode(), "sha256").hexdigest()[:32]


def digests_of(pairs: Iterable[tuple[str, str]]) -> list[str]:
    """Values whose names mark them as secrets get no digest."""
    return sorted(
        {_digest(_key(key_file()), name, value) for name, value in pairs if not is_secret_name(name)}
    )


def is_among(name: str, value: str, digests: Iterable[str]) -> bool | None:
    """None if that is unknown, for example because the digests were made with another key."""
    known = set(digests)
    own = digests_of([(name, value)]) if known else []
    if not own or not any(digest.partition(":")[0] == own[0].partition(":")[0] for digest in known):
        return None
    return own[0] in known

"""Makes torch's hipify read files as people save them, and leave nothing outside the folder of the build."""

import atexit
import os
from contextlib import suppress
from typing import Any


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
        os.rmdir(os.path.dirname(path))  # empty only if hipify made it


def install(hipify: Any, top: str) -> None:
    inside = os.path.join(os.path.realpath(top), "")

    def tolerant_open(path: Any, mode: str = "r", *more: Any, **options: Any) -> Any:
        if "b" not in mode and not more:
            # Else Latin-1 stops it, and a byte order mark ends up in the middle of its output.
            options.update(encoding="utf-8-sig" if mode == "r" else "utf-8", errors="surrogateescape")
        real = os.path.realpath(path)
        if "w" in mode and not os.path.exists(real) and not real.startswith(inside):
            atexit.register(_remove, real)  # a link in the project leads to the user's own files
        return open(path, mode, *more, **options)

    hipify.open = tolerant_open

"""Makes torch's hipify accept files that are not plain UTF-8, and leave no files outside the build folder."""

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
            # Otherwise it fails on Latin-1, and a byte order mark ends up in the middle of its output.
            options.update(encoding="utf-8-sig" if mode == "r" else "utf-8", errors="surrogateescape")
        real = os.path.realpath(path)
        if "w" in mode and not os.path.exists(real) and not real.startswith(inside):
            atexit.register(_remove, real)  # a symbolic link in the project points to the user's own files
        return open(path, mode, *more, **options)

    hipify.open = tolerant_open

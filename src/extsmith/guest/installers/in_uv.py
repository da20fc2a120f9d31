"""Makes `python -m uv pip install` start uv through extsmith."""

import os
import subprocess
import sys
from contextlib import suppress
from typing import Any, Dict, List, Mapping

from . import client


def patch(_: Any, extsmith: Dict[str, Any]) -> None:
    """uv's __main__ module finds the program, and replaces this process with it."""
    if sys.argv[0] != "-m" or "pip" not in sys.argv:
        return
    execvpe = os.execvpe

    def through_extsmith(program: str, args: List[str], env: Mapping[str, str]) -> None:
        os.execvpe = execvpe
        with suppress(OSError):
            # Once this process is replaced, a broken extsmith could no longer be left out.
            if subprocess.call(client.command(extsmith, "ping"), stderr=subprocess.DEVNULL) == 0:
                words = client.command(extsmith, "uv", program, *args[1:])
                execvpe(words[0], words, env)
        execvpe(program, args, env)

    os.execvpe = through_extsmith  # type: ignore[assignment]

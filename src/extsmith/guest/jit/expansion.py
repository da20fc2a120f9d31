"""torch pastes flags into a ninja file, so first ninja and then a shell expand them."""

import os
import re
import shlex
import subprocess
from contextlib import suppress
from typing import List, Optional

_EXPANDABLE = re.compile(r"[$`*?\[{~]")
_NINJA_ESCAPE = re.compile(r"\$(?:([$ :])|\n *|\{[\w.-]+\}|[\w-]+)", re.ASCII)


def expanded(flags: List[str], folder: Optional[str]) -> List[str]:
    """The words that torch's compiler would get in `folder`, quoted again for ninja and a shell.

    Flags that ninja or the shell would reject, such as `$(command)` with a single `$`, are returned as they are.
    """
    text = " ".join(flags)
    if not _EXPANDABLE.search(text) or "$" in _NINJA_ESCAPE.sub("", text):
        return flags
    text = _NINJA_ESCAPE.sub(lambda found: found.group(1) or "", text)  # ninja's own variables are empty
    if folder:
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
    done = subprocess.run(
        ["/bin/sh", "-c", "printf '%s\\0' words " + text],
        cwd=folder if folder and os.path.isdir(folder) else None,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        check=False,
    )
    if done.returncode:
        return flags
    return [shlex.quote(word).replace("$", "$$") for word in os.fsdecode(done.stdout).split("\0")[1:-1]]

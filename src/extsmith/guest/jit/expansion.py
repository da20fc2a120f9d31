"""Expands flags as torch does: it pastes them into a ninja file, so ninja and then a shell expand them."""

import os
import re
import subprocess
from contextlib import suppress
from typing import List, Optional

_EXPANDABLE = frozenset("$`*?[{~")
_NINJA_ESCAPE = r"(?a)\$(?:([$ :])|\n *|\{[\w.-]+\}|[\w-]+)"


def expanded(flags: List[str], folder: Optional[str]) -> List[str]:
    """The words that torch's compiler would get in `folder`, quoted again for ninja and a shell.

    Flags that ninja or the shell would reject, such as `$(command)` with a single `$`, are returned as they are.
    """
    text = " ".join(flags)
    if _EXPANDABLE.isdisjoint(text) or "$" in re.sub(_NINJA_ESCAPE, "", text):
        return flags
    import shlex

    text = re.sub(_NINJA_ESCAPE, lambda found: found.group(1) or "", text)  # ninja's own variables are empty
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

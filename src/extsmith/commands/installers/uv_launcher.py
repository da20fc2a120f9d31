"""A `uv` that `extsmith run` puts on PATH, in front of the real one."""

from __future__ import annotations

import shlex
from pathlib import Path

from extsmith.commands.installers.context import own_location
from extsmith.guest.installers import client
from extsmith.system.files import write_script


def write_launcher(folder: Path, uv: str) -> Path:
    """Only an install pays for starting Python."""
    through_extsmith = shlex.join(client.command(own_location(), "uv", uv))
    script = f"""#!/bin/sh
case " $* " in *" pip install "*) exec {through_extsmith} "$@" ;; esac
exec {shlex.quote(uv)} "$@"
"""
    write_script(folder / "uv", script)
    return folder / "uv"

"""The `hook` command: one .pth file that makes an environment's pip and `python -m uv` use extsmith."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from extsmith.commands.installers.context import own_location
from extsmith.model.cause import Fix
from extsmith.model.environment import Python
from extsmith.model.errors import BlockedError
from extsmith.probe.python import GUEST, find_python, probe_python
from extsmith.system.files import replacing
from extsmith.system.settings import Settings

_NAME = "_extsmith_pip_hook.pth"
_HEADER = (
    "# Written by `extsmith hook install`. To remove it, run `extsmith hook remove` or delete this file.\n"
)
_NEEDS = "# needs "
# Python runs this line at every start, so it only looks at the arguments.
_LINE = "import sys; 'install' in getattr(sys, 'argv', ()) and exec({code!a}, {{}})\n"
# An environment that sees this one's packages also reads the file.
_CODE = """\
try:
 import os, runpy, sys
 if os.path.samefile(sys.prefix, {prefix!a}) and os.path.exists({python!a}):
  runpy.run_path({start!a})['start']({location!a})
except Exception: pass"""


@dataclass(frozen=True)
class HookStatus:
    python: Python
    file: Path
    state: Literal["installed", "absent", "stale"]  # stale: extsmith or the environment has moved


def _text(python: Python) -> str:
    location, start = own_location(), str(GUEST / "installers" / "start.py")
    needs = {"prefix": str(python.prefix), "python": location["python"], "start": start}
    return f"{_HEADER}{_NEEDS}{needs!a}\n" + _LINE.format(code=_CODE.format(**needs, location=location))


def _status(python: Python, file: Path) -> HookStatus:
    if not file.exists():
        return HookStatus(python, file, "absent")
    try:
        needs = ast.literal_eval(file.read_text().splitlines()[1].removeprefix(_NEEDS))
        works = Path(needs["prefix"]).samefile(python.prefix or "") and all(
            Path(path).exists() for path in needs.values()
        )
    except (OSError, SyntaxError, ValueError, LookupError, TypeError):
        works = False
    return HookStatus(python, file, "installed" if works else "stale")


def change_hook(action: str, settings: Settings) -> HookStatus:
    """`action` is install, remove or status."""
    python = probe_python(find_python(settings.python))[0]
    assert python.install_dir
    file = python.install_dir / _NAME
    try:
        if action == "install" and not settings.dry_run:
            with replacing(file) as partial:
                partial.write_text(_text(python))
        elif action == "remove" and not settings.dry_run:
            file.unlink(missing_ok=True)
    except PermissionError:
        fix = Fix("Name an environment of your own with --python, or use `extsmith run -- pip install …`")
        raise BlockedError("permission-denied", f"you cannot write to {python.install_dir}", fix) from None
    return _status(python, file)

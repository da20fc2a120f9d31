"""Follows or refuses the settings in pip.conf and in PIP_ variables. fetch/pip_settings.py has those for indexes."""

from __future__ import annotations

import json
import os
import re

from extsmith.fetch.pip_settings import PipSettings
from extsmith.guest.installers.client import SWITCH
from extsmith.knowledge.files import table
from extsmith.model.cause import Fix
from extsmith.model.errors import BlockedError, UsageError
from extsmith.model.spec import ConfigSettings
from extsmith.pipeline.job import Job
from extsmith.project.scripts import text_of

_OFF = ("", "0", "false", "no", "off", "n", "f")
_APPLIED_BY_EXTSMITH = ("no-deps", "no-dependencies", "config-settings")
_ONLY_FOR_THE_TARGET = ("user", "upgrade", "require-virtualenv", "require-venv")
_SEES_USER_SITE = re.compile(r"include-system-site-packages *= *true", re.IGNORECASE)


def _variable_for(setting: str) -> str:
    return f"PIP_{setting.upper().replace('-', '_')}"


def _refusal(setting: str, advice: str) -> UsageError:
    hint = f"{advice}. Unset {_variable_for(setting)}, or remove the setting from pip.conf"
    return UsageError(f"extsmith cannot follow pip's setting {setting}", hint, code="setting-malformed")


def check_supported(pip: PipSettings, section: str) -> None:
    """`section` is one of pip.toml."""
    for setting, advice in table("pip")[section].items():
        if pip.process.configured.get(setting, "").strip().lower() not in _OFF:
            raise _refusal(setting, advice)


def check_installable(job: Job) -> None:
    """Fails before a long build for what would stop the install after it."""
    python, pip = job.machine.python, job.pip
    check_supported(pip, "unsupported_by_install")
    if pip.is_on("upgrade") and pip.process.configured.get("upgrade-strategy") == "eager":
        raise _refusal("upgrade-strategy", "With eager, pip would build extensions itself")
    is_venv = python.prefix != python.base_prefix
    if (
        is_venv
        and python.prefix
        and pip.is_on("user")
        and not _SEES_USER_SITE.search(text_of(python.prefix / "pyvenv.cfg"))
    ):
        raise _refusal("user", "This virtual environment does not see the user's packages")
    fix = Fix("Make a virtual environment with torch in it, and name it with --python")
    if not is_venv and (pip.is_on("require-virtualenv") or pip.is_on("require-venv")):
        summary = f"pip's setting require-virtualenv forbids installing into {python.executable}"
        raise BlockedError("permission-denied", summary, fix)
    if python.externally_managed and not pip.is_on("break-system-packages"):
        summary = f"the system manages {python.executable}, and pip will not install there"
        raise BlockedError("permission-denied", summary, fix)
    if is_venv and python.install_dir and not os.access(python.install_dir, os.W_OK):
        raise BlockedError("permission-denied", f"you cannot write to {python.install_dir}", fix)


def configured_settings(pip: PipSettings) -> ConfigSettings:
    settings = json.loads(pip.process.configured["config-settings"])
    return tuple(
        (key, value)
        for key, values in settings.items()
        for value in (values if isinstance(values, list) else [values])
    )


def pip_variables(pip: PipSettings, *, in_layer: bool) -> dict[str, str]:
    """The environment for pip, with all its settings as variables.

    pip reads no file then. It would miss the target's pip.conf in a layer, and no variable can unset a file's value.
    """
    left_out = {*_APPLIED_BY_EXTSMITH, *table("pip")["unsupported_by_install"]}
    left_out.update(_ONLY_FOR_THE_TARGET if in_layer else ())
    variables = {name: value for name, value in pip.variables.items() if not name.startswith("PIP_")}
    variables |= {
        _variable_for(key): value for key, value in pip.process.configured.items() if key not in left_out
    }
    return variables | {"PIP_CONFIG_FILE": os.devnull, SWITCH: "0"}

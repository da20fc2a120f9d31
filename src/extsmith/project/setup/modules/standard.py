"""Models of sys, os.environ, platform, subprocess, re and copy."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from typing import Any

from extsmith.project.setup.members import VersionInfo, member
from extsmith.project.setup.state import InterpreterState
from extsmith.project.setup.values import UNKNOWN, Instance, Native, Raised, Unknown

_RISKY_PATTERN = re.compile(r"[+*}|][^()]*\)+[+*{]|(?:[*+].*){7}")
_MAX_MATCHED = 2000  # characters; a script's own pattern may be slow on longer text


def standard_library(state: InterpreterState) -> dict[str, Any]:
    config = state.config
    system = {
        "linux": ("linux", "Linux"),
        "macos": ("darwin", "Darwin"),
        "windows": ("win32", "Windows"),
    }[config.system]

    def stop(status: Any = 0) -> None:
        raise Raised("SystemExit", status)

    def run_quietly(*arguments: Any, **named: Any) -> Any:
        output = state.run(*arguments, **named)
        return (
            Instance("process", {"stdout": output, "returncode": 0}) if isinstance(output, str) else Unknown()
        )

    def status(*arguments: Any, **named: Any) -> Any:
        return 0 if isinstance(state.run(*arguments, **named), str) else Unknown()

    def matching(method: str) -> Callable[..., Any]:
        def match(pattern: str, *arguments: Any, **named: Any) -> Any:
            is_slow = _RISKY_PATTERN.search(pattern) or any(
                len(str(argument)) > _MAX_MATCHED for argument in arguments
            )
            return UNKNOWN if is_slow else getattr(re, method)(pattern, *arguments, **named)

        return match

    def copied(value: Any, depth: int = 4) -> Any:
        if isinstance(value, dict) and depth:
            return {key: copied(item, depth - 1) for key, item in value.items()}
        return [copied(item, depth - 1) for item in value] if isinstance(value, list) and depth else value

    commands = ("subprocess.run", "subprocess.Popen", "subprocess.getoutput", "os.popen")
    return {
        "sys.argv": state.argv,
        "sys.path": state.import_path,
        "sys.platform": system[0],
        "sys.version_info": VersionInfo((*config.python, 99)[:3]) if config.python else UNKNOWN,
        "sys.exit": Native(stop, strict=False),
        "os.name": "nt" if config.system == "windows" else "posix",
        "os.environ": state.environ,
        "os.getenv": member(state.environ, "get", lambda: False),
        "platform.system": Native(lambda: system[1]),
        "platform.machine": Native(lambda: config.processor or UNKNOWN),
        "subprocess.check_output": Native(state.run, strict=False),
        **dict.fromkeys(commands, Native(run_quietly, strict=False)),
        **{
            f"re.{method}": Native(matching(method))
            for method in ("search", "match", "fullmatch", "findall", "split")
        },
        **dict.fromkeys(
            ("subprocess.call", "subprocess.check_call", "os.system"), Native(status, strict=False)
        ),
        "shlex.split": Native(shlex.split),
        "collections.OrderedDict": Native(dict),
        "copy.copy": Native(lambda value: copied(value, 1), strict=False),
        "copy.deepcopy": Native(copied, strict=False),
        "warnings.warn": Native(lambda *_, **__: None, strict=False),
    }

"""The JSON Schema of what `--json` prints."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

_FILE = Path(__file__).parents[1] / "schema.json"


def _names_in(part: object) -> list[str]:
    return re.findall(r'"#/\$defs/(\w+)"', json.dumps(part))


def schema_of(command: str | None) -> dict[str, Any]:
    """The schema of one command's results and failures, with only the definitions used. None means all commands."""
    whole: dict[str, Any] = json.loads(_FILE.read_text(encoding="utf-8"))
    if not command:
        return whole
    used = [command, "failure"]
    choices = [{"$ref": f"#/$defs/{name}"} for name in used]
    for name in used:
        used += [other for other in dict.fromkeys(_names_in(whole["$defs"][name])) if other not in used]
    title = f"What `extsmith {command}` prints with --json"
    return whole | {"title": title, "anyOf": choices, "$defs": {name: whole["$defs"][name] for name in used}}
